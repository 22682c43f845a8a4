"""An in-process replacement for Ray, in which a test controls each request's delivery."""

import pickle
from types import SimpleNamespace
from typing import ClassVar

import ray

from bitsieve.ray import _fleet
from bitsieve.ray._shard import Shard


def create_node(node_id, *resources, address=None):
    """Returns an entry of `ray.nodes()`."""
    address = address or f"host-{node_id}"
    return {
        "Alive": True,
        "NodeID": node_id.encode().hex().ljust(56, "0"),
        "NodeManagerAddress": address,
        "Resources": dict.fromkeys(["CPU", f"node:{address}", *resources], 1),
    }


def create_unavailable_error():
    """Ray's error for a request that may or may not be executed."""
    return ray.exceptions.ActorUnavailableError("the connection was lost", None)


class Request:
    def __init__(self, actor, chunks):
        self.actor = actor
        self._chunks = chunks
        _, _, self.method, self.arguments = pickle.loads(b"".join(chunks))

    def is_commit(self, operation):
        return self.method == "commit_write" and self.arguments[0].startswith(f"{operation}-")

    def deliver(self):
        """Executes the request on the actor's current incarnation, and returns the reply."""
        try:
            return self.actor.shard.call(*self._chunks)
        except Exception as error:
            return ray.exceptions.RayTaskError("call", "", error)


class MockActor:
    """Pickles by reference, like a Ray actor handle."""

    instances: ClassVar[list["MockActor"]] = []

    def __init__(self, cluster, directory, options):
        self.directory = directory
        self.options = options
        self.shard = Shard(directory, options)
        self.call = SimpleNamespace(remote=lambda *chunks: cluster.send(Request(self, chunks)))
        self._index = len(self.instances)
        self.instances.append(self)

    def restart(self):
        self.shard.close()
        self.shard = Shard(self.directory, self.options)

    def __reduce__(self):
        return get_actor, (self._index,)


def get_actor(index):
    return MockActor.instances[index]


class MockCluster:
    def __init__(self, monkeypatch):
        self.nodes = [create_node("a")]
        self._interceptors = []
        actor_class = SimpleNamespace(remote=lambda *arguments: MockActor(self, *arguments))
        monkeypatch.setattr(MockActor, "instances", [])
        monkeypatch.setattr(_fleet, "Actor", SimpleNamespace(options=lambda **_: actor_class))
        monkeypatch.setattr(_fleet, "_RETRY_INTERVAL_S", 0)
        monkeypatch.setattr(ray, "is_initialized", lambda: True)
        monkeypatch.setattr(ray, "nodes", lambda: self.nodes)
        monkeypatch.setattr(ray, "remote", _create_task)
        monkeypatch.setattr(ray, "wait", lambda *_, **__: None)
        monkeypatch.setattr(ray, "get", _get_reply)
        monkeypatch.setattr(ray, "kill", lambda actor: None)

    def intercept(self, predicate, handler, count=1):
        """Passes the next `count` matching requests to `handler`, which returns their replies."""
        self._interceptors.extend([(predicate, handler)] * count)

    def delay(self, predicate):
        """Reports the next matching request as failed. Returns a list that will contain it."""
        requests = []
        self.intercept(predicate, lambda r: requests.append(r) or create_unavailable_error())
        return requests

    def run_before(self, predicate, action):
        """Calls `action(request)` before the next matching request is delivered."""

        def handle(request):
            action(request)
            return request.deliver()

        self.intercept(predicate, handle)

    def send(self, request):
        for index, (predicate, handler) in enumerate(self._interceptors):
            if predicate(request):
                del self._interceptors[index]
                return handler(request)
        return request.deliver()

    def count_unused_interceptors(self):
        return len(self._interceptors)

    def list_actors(self, path):
        return [actor for actor in MockActor.instances if actor.directory.parent == path]


def _create_task(function):
    def run(*arguments):
        try:
            return function(*arguments)
        except Exception as error:
            return ray.exceptions.RayTaskError(function.__name__, "", error)

    return SimpleNamespace(options=lambda **_: SimpleNamespace(remote=run))


def _get_reply(reply):
    if isinstance(reply, BaseException):
        raise reply
    return reply
