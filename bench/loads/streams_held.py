from driver.chats import short_conversations
from driver.load import MemoryPerStream

LOAD = MemoryPerStream(
    title="growth of resident memory with 5,000 streams held open",
    target=0.5,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=4, stream=True, user="hold"),
    connections=5000,
)
