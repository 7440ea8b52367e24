/* The benchmark's engine as one half of a split fleet. Nothing is transferred: each half counts
 * its hand-offs and sums their numbers, which the driver compares. */
#pragma once

#include "vllm.h"

/* What a layerwise decode must post before it answers. */
typedef struct {
    int port;    /* 0 if there is no such call */
    pg_str body; /* valid until the next request */
} pg_split_call;

/* Fails on an unknown name. */
void pg_split_configure(const char *protocol, const char *role);

/* Shapes `answer`, until the next request. One without a hand-off is left alone and not counted. */
pg_split_call pg_split_take(pg_vllm_answer *answer, pg_str body, pg_str request_id);

void pg_split_add_metrics(pg_buf *out);
