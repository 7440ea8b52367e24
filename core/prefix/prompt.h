/* A request's prompt as a prefix cache sees it: its size, and a chained hash of each block.
 *
 * The blocks are cut from a canonical form, in which JSON's spelling does not count: white space,
 * escapes, the order of members, null members, or a text given as a list of one part. */
#pragma once

#include "precise/tokens.h"
#include "util/buf.h"
#include "json/doc.h"

#define PG_PROMPT_BLOCK 128 /* bytes */
/* Some two million tokens. What follows counts for the size alone. */
#define PG_PROMPT_MAX_BLOCKS 65536

/* All zeroes is an empty prompt. */
typedef struct {
    pg_buf blocks;       /* of uint32_t. Equal ones at one position mean equal prefixes */
    size_t size;         /* of the canonical form */
    size_t fixed_tokens; /* token ids, and an allowance for media */
    double tokens;       /* a whole number, from pg_prompt_estimate */
    pg_tokens *ids;      /* in precise mode, of this prompt or of what it was before an edit */
    bool uses_ids;       /* they are this prompt's */
} pg_prompt;

static inline void pg_prompt_drop_ids(pg_prompt *prompt)
{
    if (prompt->ids)
        pg_tokens_unref(prompt->ids);
    prompt->ids = NULL;
    prompt->uses_ids = false;
}

/* Replaces `prompt`. All values are valid JSON, or absent. Prompts that differ in `identity` share
 * no block; `parts` are the contents, in the order in which an engine reads them. `doc` is
 * NULL, or the document in which they all lie. */
void pg_prompt_read(pg_prompt *prompt, const pg_json_doc *doc, const pg_str *identity,
                    size_t identity_count, const pg_str *parts, size_t part_count);

/* Seeds every hash. It is random, until replicas agree on one. */
uint64_t pg_prompt_secret(void);
void pg_prompt_set_secret(uint64_t agreed);

void pg_prompt_estimate(pg_prompt *prompt, double tokens_per_byte);

static inline const uint32_t *pg_prompt_blocks(const pg_prompt *prompt)
{
    return (const uint32_t *)(const void *)prompt->blocks.ptr;
}

static inline uint32_t pg_prompt_block_count(const pg_prompt *prompt)
{
    return (uint32_t)(prompt->blocks.len / sizeof(uint32_t));
}

/* What its tokens can be compared with, or 0. */
static inline uint32_t pg_prompt_text_bytes(const pg_prompt *prompt)
{
    return prompt->fixed_tokens ? 0 : (uint32_t)PG_MIN(prompt->size, UINT32_MAX);
}

static inline double pg_prompt_block_tokens(const pg_prompt *prompt)
{
    return prompt->size ? prompt->tokens * PG_PROMPT_BLOCK / (double)prompt->size : 0;
}
