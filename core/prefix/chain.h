/* Hashes a stream of bytes block by block, each hash covering all that came before it. The result
 * does not depend on the pieces in which the bytes were added. */
#pragma once

#include "prefix/prompt.h"

typedef struct {
    uint64_t hash; /* of the full blocks */
    size_t size;
    pg_buf *blocks; /* gets each block's hash, and once it is full only `size` goes on; or NULL */
    char open[PG_PROMPT_BLOCK];
} pg_chain;

/* Leaves `open` unwritten, which matters for the many short strings of a schema. */
static inline void pg_chain_init(pg_chain *chain, uint64_t seed, pg_buf *blocks)
{
    chain->hash = seed;
    chain->size = 0;
    chain->blocks = blocks;
}

/* For pg_chain_add, with bytes that fill the open block. */
void pg_chain_add_long(pg_chain *chain, pg_str bytes);

static inline void pg_chain_add(pg_chain *chain, pg_str bytes)
{
    size_t filled = chain->size % PG_PROMPT_BLOCK;

    if (filled + bytes.len >= PG_PROMPT_BLOCK) {
        pg_chain_add_long(chain, bytes);
        return;
    }
    pg_copy_short(chain->open + filled, bytes);
    chain->size += bytes.len;
}

/* Adds `size` bytes, at least 8, that stand for something with that hash. */
void pg_chain_add_stand_in(pg_chain *chain, uint64_t hash, size_t size);

/* The hash of all the bytes, an unfinished block's too. */
uint64_t pg_chain_result(const pg_chain *chain);

/* The result of a chain with that seed and just these bytes, which are less than a block. */
uint64_t pg_chain_of_short(pg_str bytes, uint64_t seed);

uint64_t pg_chain_mix(uint64_t a, uint64_t b);
