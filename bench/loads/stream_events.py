from driver.chats import short_conversations
from driver.load import CpuPerEvent

LOAD = CpuPerEvent(
    title="400 streams at a time, each of 100 token events 10 ms apart",
    target=0.9,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=100, stream=True),
    connections=400,
)
