"""`Actor`, who makes a call, and `Ref`, by which trusted code can name any instance."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic_core import core_schema

USER, GROUP, ESCAPED = "user:", "group:", "key:"
_RESERVED = (USER, GROUP, ESCAPED, "system:")
_UNLOADED: Any = object()


class Actor:
    """Who makes a call. Equal keys mean the same actor, and no key given here can name a user or SYSTEM."""

    __slots__ = ("_user", "key")
    find_user: ClassVar[Callable[[str], Any] | None] = None  # set when Django is ready

    def __init__(self, key: object) -> None:
        # str(user) is a name that can pass to someone else, and is "AnonymousUser" for every visitor.
        if hasattr(key, "is_authenticated"):
            raise TypeError("Actor() takes a key. Pass a user directly, without Actor().")
        text = "" if key is None else str(key)
        self.key = ESCAPED + text if text.startswith(_RESERVED) else text
        self._user = None

    @classmethod
    def from_key(cls, key: str) -> "Actor":
        """The actor whose `.key` this is. Only for keys that the server stored itself."""
        if key == SYSTEM.key:
            return SYSTEM
        return cls._make(key, _UNLOADED if key.startswith(USER) else None)

    @classmethod
    def of(cls, who: Any) -> "Actor":
        """An actor for a Django user. An anonymous user, or None, gives one with a blank key."""
        if isinstance(who, Actor):
            return who
        if who is not None and not hasattr(who, "is_authenticated"):
            raise TypeError(f"An actor is a user, a motive.Actor or SYSTEM, not {type(who).__name__}.")
        if who is None or not who.is_authenticated or who.pk is None:
            return cls("")
        return cls._make(f"{USER}{who.pk}", who)

    @classmethod
    def _make(cls, key: str, user: Any) -> "Actor":
        actor = cls.__new__(cls)
        actor.key, actor._user = key, user
        return actor

    @property
    def user(self) -> Any:
        """The Django user, read on first use. None for other actors, and for a deleted user."""
        if self._user is _UNLOADED:
            self._user = Actor.find_user(self.key.removeprefix(USER)) if Actor.find_user else None
        return self._user

    def keys_with_groups(self) -> set[str]:
        """Its own key, and those of its user's groups."""
        groups = self.user.groups.all() if hasattr(self.user, "groups") else ()
        return {self.key, *filter(None, map(_group_key, groups))}

    def __eq__(self, other: object) -> bool:
        return self.key == other.key if isinstance(other, Actor) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Actor.from_key, (self.key,)

    def __str__(self) -> str:
        return self.key

    def __repr__(self) -> str:
        return "SYSTEM" if self is SYSTEM else f"<Actor {self.key}>"


SYSTEM = Actor._make("system:", None)


def assignee_keys(given: Any) -> list[str]:
    """The keys of one or several users, groups and actors. None stands for nobody."""
    several = [given] if isinstance(given, Actor | str) or hasattr(given, "_meta") else given or ()
    keys = (_group_key(one) or Actor.of(one).key for one in several)
    return list(dict.fromkeys(filter(None, keys)))


def _group_key(given: Any) -> str | None:
    for kind in type(given).__mro__:
        if (meta := vars(kind).get("_meta")) and meta.label == "auth.Group":
            # A subclass of Group may have a primary key of its own, so read the key of its parent row.
            return f"{GROUP}{getattr(given, meta.pk.attname)}"
    return None


class Ref(str):
    """An instance's `.ref`, given in place of an id."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """A field of this type gives a Ref back from storage. In a `str` field, a ref would become an id."""
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())
