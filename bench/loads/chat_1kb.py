from driver.chats import short_conversations
from driver.load import CpuPerChat

LOAD = CpuPerChat(
    title="1 KB chats of 4 messages on 64 connections, a quarter of them new",
    target=0.9,
    rust_target=0.5,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=32),
    connections=64,
)
