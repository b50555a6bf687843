"""The demo's job: python primes.py PART SIZE counts the primes in that part of the integers."""

import sys

STEPS = 100


def is_prime(number: int) -> bool:
    """Miller and Rabin's test, which with these bases is exact below 3 billion."""
    bases = (2, 3, 5, 7)
    if number < 2 or any(number % base == 0 for base in bases):
        return number in bases
    twos = ((number - 1) & -(number - 1)).bit_length() - 1
    for base in bases:
        residue = pow(base, (number - 1) >> twos, number)
        if residue != 1 and all(pow(residue, 2**n, number) != number - 1 for n in range(twos)):
            return False
    return True


def main(part: int, size: int) -> None:
    found = 0
    for step in range(STEPS):
        start, stop = (part * size + size * edge // STEPS for edge in (step, step + 1))
        found += sum(map(is_prime, range(start, stop)))
        print(f"{step + 1}% {found}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
