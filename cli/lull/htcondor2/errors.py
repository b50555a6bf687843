"""The bindings' exceptions."""


class HTCondorException(Exception):
    def __init__(self, message: str = "", kind: str = "refused") -> None:
        super().__init__(message)
        self.kind = kind  # invalid, refused, down or no_pool; version 1 has a class for each


class ClassAdException(Exception):
    pass
