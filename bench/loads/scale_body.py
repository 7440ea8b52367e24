import functools

from driver import report
from driver.chats import conversations
from driver.load import CpuPerChat

# Kilobytes and messages. The larger one is close to the engines' context length.
SHAPES = {"body_50kb": (50, 16), "body_500kb": (500, 160)}
CONVERSATIONS = 2  # an engine's cache holds four of the larger ones


@functools.cache
def bodies_of(variant):
    kilobytes, messages = SHAPES[variant]
    return conversations(kilobytes * 1024, messages, CONVERSATIONS, max_tokens=32)


class BodyScaling(CpuPerChat):
    only_for = report.SUBJECT
    variants = baseline, subject = tuple(SHAPES)
    rounds = 15

    def bodies_for(self, server):
        return bodies_of(server.name)


LOAD = BodyScaling(
    title="chats of ten times the size, with ten times the messages",
    target=12,
    is_speed=True,
    make_bodies=list,
    connections=8,
)
