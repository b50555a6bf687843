// Opens a workflow's graph at the box that most needs its user, or else at the top of its middle.

const frame = document.querySelector(".node-graph");
if (frame) {
  const first = frame.querySelector("[data-first]");
  const [outer, inner] = [frame, first ?? frame.firstElementChild].map((one) => one.getBoundingClientRect());
  frame.scrollLeft += inner.left + inner.width / 2 - (outer.left + outer.width / 2);
  if (first) frame.scrollTop += inner.top + inner.height / 2 - (outer.top + outer.height / 2);
}
