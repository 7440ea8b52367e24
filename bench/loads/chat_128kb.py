from driver.chats import conversations
from driver.load import CpuPerChat

LOAD = CpuPerChat(
    title="128 KB chats of 32 messages on 32 connections, a quarter of them new",
    target=1.25,
    rust_target=0.5,
    is_speed=True,
    make_bodies=lambda: conversations(128 * 1024, messages=32, max_tokens=32),
    connections=32,
)
