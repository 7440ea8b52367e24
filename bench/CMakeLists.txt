add_library(bench_common STATIC tools/chat.c tools/wire.c)
target_link_libraries(bench_common PUBLIC perigee_core)

add_executable(bench-engine tools/callback.c tools/engine.c tools/split.c tools/vllm.c)
target_link_libraries(bench-engine PRIVATE bench_common)

add_executable(bench-client tools/client.c)
target_link_libraries(bench-client PRIVATE bench_common)

add_executable(bench-replay tools/replay.c)
target_link_libraries(bench-replay PRIVATE bench_common)

add_executable(bench-relay tools/relay.c)
target_link_libraries(bench-relay PRIVATE bench_common)
