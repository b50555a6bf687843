"""Keeps the job classes that suit no open offer out of the search, until there is a new offer."""

from collections.abc import Iterable

from lull_services.scheduler.matching.job_classes import JobClass


class Parking:
    def __init__(self) -> None:
        self._searched: dict[JobClass, None] = {}
        self._parked: dict[JobClass, None] = {}
        # The classes that were last unparked, which suit no offer up to that serial number.
        self._unparked: dict[JobClass, None] = {}
        self._unsuited_up_to = 0

    def add(self, job_class: JobClass) -> None:
        self._searched[job_class] = None

    def classes(self, with_parked: bool) -> Iterable[JobClass]:
        return self._searched | self._parked if with_parked else self._searched

    def park(self, job_class: JobClass) -> None:
        self._parked[job_class] = self._searched.pop(job_class, None)

    def unpark_all(self, newest_before: int) -> bool:
        """Call it when there are offers newer than that one. True if any class was parked."""
        if not self._parked:
            return False
        self._searched |= self._parked
        self._unparked, self._parked, self._unsuited_up_to = self._parked, {}, newest_before
        return True

    def park_again(self, newest_open: int) -> bool:
        """Undoes `unpark_all` if the new offers are used up, as a freed slot usually is."""
        if not self._unparked or newest_open > self._unsuited_up_to:
            return False
        self._searched = {one: None for one in self._searched if one not in self._unparked}
        self._parked |= self._unparked
        self._unparked = {}
        return True

    def drop_empty_classes(self) -> None:
        self._searched, self._parked, self._unparked = (
            {one: None for one in classes if one.ranges}
            for classes in (self._searched, self._parked, self._unparked)
        )
