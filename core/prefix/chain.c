#include "prefix/chain.h"

/* With a constant length, most of XXH3 folds away. */
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t pg_chain_mix(uint64_t a, uint64_t b)
{
    return XXH3_64bits_withSeed(&a, sizeof a, b);
}

/* The chain comes in last, so that the processor works on several blocks at once. */
static inline uint64_t follow(uint64_t previous, uint64_t block_hash)
{
    uint64_t product = (previous ^ block_hash) * UINT64_C(0x9E3779B97F4A7C15);

    return product ^ product >> 32;
}

__attribute__((flatten)) static void add_blocks(pg_chain *chain, const char *at, size_t count)
{
    pg_buf *blocks = chain->blocks;
    size_t room = blocks ? PG_PROMPT_MAX_BLOCKS - blocks->len / sizeof(uint32_t) : 0;
    size_t kept = PG_MIN(count, room);
    uint64_t hash = chain->hash;

    /* A few bytes of a body can stand for an image's two thousand, and so be much to hash. */
    if (blocks && !room)
        return;
    /* After a failure no later block is kept, or it would take an earlier one's position. */
    if (kept && (blocks->failed || !pg_buf_reserve(blocks, kept * sizeof(uint32_t))))
        kept = 0;
    char *out = kept ? blocks->ptr + blocks->len : NULL;
    for (size_t i = 0; i < count; i++, at += PG_PROMPT_BLOCK) {
        hash = follow(hash, XXH3_64bits(at, PG_PROMPT_BLOCK));
        if (i < kept)
            memcpy(out + i * sizeof(uint32_t), &(uint32_t){(uint32_t)hash}, sizeof(uint32_t));
    }
    if (kept)
        blocks->len += kept * sizeof(uint32_t);
    chain->hash = hash;
}

void pg_chain_add_long(pg_chain *chain, pg_str bytes)
{
    size_t filled = chain->size % PG_PROMPT_BLOCK;

    chain->size += bytes.len;
    if (filled) {
        pg_copy_short(chain->open + filled, (pg_str){bytes.ptr, PG_PROMPT_BLOCK - filled});
        add_blocks(chain, chain->open, 1);
        bytes = pg_str_after(bytes, PG_PROMPT_BLOCK - filled);
    }
    size_t rest = bytes.len % PG_PROMPT_BLOCK;
    if (bytes.len >= PG_PROMPT_BLOCK)
        add_blocks(chain, bytes.ptr, bytes.len / PG_PROMPT_BLOCK);
    pg_copy_short(chain->open, (pg_str){bytes.ptr + bytes.len - rest, rest});
}

void pg_chain_add_stand_in(pg_chain *chain, uint64_t hash, size_t size)
{
    static const char padding[8 * PG_PROMPT_BLOCK];

    pg_chain_add(chain, (pg_str){(const char *)&hash, sizeof hash});
    for (size_t left = PG_MAX(size, sizeof hash) - sizeof hash; left;) {
        size_t piece = PG_MIN(left, sizeof padding);
        pg_chain_add(chain, (pg_str){padding, piece});
        left -= piece;
    }
}

uint64_t pg_chain_of_short(pg_str bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.ptr, bytes.len, seed);
}

uint64_t pg_chain_result(const pg_chain *chain)
{
    return pg_chain_of_short((pg_str){chain->open, chain->size % PG_PROMPT_BLOCK}, chain->hash);
}
