/* The bodies and stream events of the benchmark's engine, in vLLM's shapes. Each call appends. */
#pragma once

#include "chat.h"

typedef struct {
    pg_chat_options options;
    uint64_t serial;
    unsigned prompt_tokens;
    unsigned skipped;      /* tokens of the answer that the prompt has already */
    bool is_plain;         /* a completion, not a chat */
    pg_str ticket;         /* a prefill's kv_transfer_params */
    pg_str choice_members; /* more of them, each after a comma */
} pg_vllm_answer;

pg_vllm_answer pg_vllm_begin(const pg_chat_body *request);

/* For a streamed completion. False unless its prompt is the ids of a chat and of the start of its
 * answer, all of them and in order. */
bool pg_vllm_continue(pg_vllm_answer *answer, pg_str body);

void pg_vllm_add_completion(pg_buf *out, const pg_vllm_answer *answer);

void pg_vllm_add_role_event(pg_buf *out, const pg_vllm_answer *answer);
void pg_vllm_add_token_event(pg_buf *out, const pg_vllm_answer *answer, unsigned index);
void pg_vllm_add_finish_event(pg_buf *out, const pg_vllm_answer *answer);
void pg_vllm_add_usage_event(pg_buf *out, const pg_vllm_answer *answer);

void pg_vllm_add_models(pg_buf *out);
void pg_vllm_add_metrics(pg_buf *out, unsigned running);
