"""Loaded data and models that can move on to their newest version, while threads are asking."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar, cast

from cluster.storage.versions import outlasts_clean

Method = TypeVar("Method", bound=Callable[..., Any])


class Refreshable(ABC):
    """A version's whole state is the object's `__dict__`, so one assignment replaces all of it."""

    @abstractmethod
    def is_outdated(self) -> bool:
        """Tell whether there is a newer version. That takes only a listing of the manifests."""

    @outlasts_clean
    def refresh(self) -> bool:
        """Move on to the newest version, and tell whether there was one.

        It is loaded beside this one, which stays if that fails. A question that another thread has
        begun is answered from the version that it began with.
        """
        if not self.is_outdated():
            return False
        self.__dict__ = self._newest().__dict__
        return True

    @abstractmethod
    def _newest(self) -> Self: ...


def of_one_version(method: Method) -> Method:
    """Call a method on a twin that shares the object's present state, and that nobody refreshes."""

    @wraps(method)
    def pinned(self: Refreshable, *arguments: Any, **options: Any) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__
        return method(twin, *arguments, **options)

    return cast(Method, pinned)
