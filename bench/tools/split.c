#include "split.h"

#include "wire.h"

#define BLOCK_TOKENS 16
/* Numbers are above 2^53, so a router that rounds them spoils the sums. */
#define FIRST_NUMBER (UINT64_C(1) << 62)
#define OPAQUE_STATE_BYTES 256
#define ENGINE_ID "\"remote_engine_id\":\"5f0c2a1e-7b3d-4c89-a6e4-91d2f8b07c35\""

typedef struct {
    pg_vllm_answer *answer;
    pg_str body, request_id;
    pg_split_call call;
} request;

/* Returns the number of the request's hand-off, or 0 if it has none. */
typedef uint64_t half(request *);

static half *played;
static uint64_t issued = FIRST_NUMBER, handoffs;
static uint32_t sum;
static pg_buf text;

static bool has(const request *req, pg_str part)
{
    return memmem(req->body.ptr, req->body.len, part.ptr, part.len) != NULL;
}

static uint64_t number_after(const request *req, pg_str key)
{
    const char *found = memmem(req->body.ptr, req->body.len, key.ptr, key.len);
    const char *end = req->body.ptr + req->body.len;
    uint64_t number = 0;

    if (!found)
        return 0;
    for (const char *at = found + key.len; at < end && *at >= '0' && *at <= '9'; at++)
        number = number * 10 + (uint64_t)(*at - '0');
    return number;
}

/* The members that vLLM's two connectors share. The first block's id is the hand-off's number. */
static uint64_t add_blocks(const request *req)
{
    pg_buf_add(&text, PG_STR(ENGINE_ID ",\"remote_host\":\"127.0.0.1\",\"remote_port\":5600,"
                                       "\"remote_block_ids\":[["));
    pg_buf_add_uint(&text, ++issued);
    for (unsigned i = 1; i < req->answer->prompt_tokens / BLOCK_TOKENS; i++) {
        pg_buf_add_char(&text, ',');
        pg_buf_add_uint(&text, 1000 + i);
    }
    pg_buf_add(&text, PG_STR("]]"));
    return issued;
}

static uint64_t first_block(const request *req)
{
    return number_after(req, PG_STR("\"remote_block_ids\":[["));
}

static bool is_vllm_prefill(const request *req)
{
    return has(req, PG_STR("\"do_remote_decode\":true")) && req->answer->options.max_tokens == 1;
}

static uint64_t nixl_prefill(request *req)
{
    if (!is_vllm_prefill(req))
        return 0;
    pg_buf_add(&text, PG_STR("{\"do_remote_prefill\":true,\"do_remote_decode\":false,"
                             "\"tp_size\":1,\"remote_request_id\":\"chatcmpl-"));
    pg_buf_add(&text, req->request_id);
    pg_buf_add(&text, PG_STR("-ab12cd34\","));
    uint64_t number = add_blocks(req);
    pg_buf_add_char(&text, '}');
    req->answer->ticket = pg_buf_str(&text);
    return number;
}

static uint64_t nixl_decode(request *req)
{
    return has(req, PG_STR("\"do_remote_prefill\":true")) ? first_block(req) : 0;
}

static uint64_t layerwise_prefill(request *req)
{
    return is_vllm_prefill(req) ? first_block(req) : 0;
}

static uint64_t layerwise_decode(request *req)
{
    req->call.port = (int)number_after(req, PG_STR("\"metaserver\":\"http://127.0.0.1:"));
    if (!req->call.port)
        return 0;
    pg_buf_add(&text, PG_STR("{\"token_ids\":[],\"request_id\":\"chatcmpl-"));
    pg_buf_add(&text, req->request_id);
    pg_buf_add(&text, PG_STR("\",\"do_remote_prefill\":false,\"do_remote_decode\":true,"
                             "\"remote_block_size\":16,\"remote_tp_size\":1,\"remote_pcp_size\":1,"
                             "\"remote_dcp_size\":1,\"remote_cached_tokens\":0,"));
    uint64_t number = add_blocks(req);
    pg_buf_add_char(&text, '}');
    req->call.body = pg_buf_str(&text);
    return number;
}

static uint64_t sglang_decode(request *req)
{
    return number_after(req, PG_STR("\"bootstrap_room\":"));
}

static uint64_t sglang_prefill(request *req)
{
    uint64_t room = sglang_decode(req);

    if (room)
        req->answer->options.max_tokens = 1;
    return room;
}

static uint64_t trtllm_prefill(request *req)
{
    if (!has(req, PG_STR("\"request_type\":\"context_only\"")))
        return 0;
    pg_buf_add(&text, PG_STR(",\"disaggregated_params\":{\"request_type\":\"context_only\","
                             "\"first_gen_tokens\":[731],\"ctx_request_id\":"));
    pg_buf_add_uint(&text, ++issued);
    pg_buf_add(&text, PG_STR(",\"encoded_opaque_state\":\""));
    for (size_t i = 0; i < OPAQUE_STATE_BYTES / 16; i++)
        pg_buf_add(&text, PG_STR("AQAAACQAAAAAAAAA"));
    pg_buf_add(&text, PG_STR("\",\"draft_tokens\":null}"));
    req->answer->choice_members = pg_buf_str(&text);
    req->answer->options.max_tokens = 1;
    req->answer->options.return_token_ids = true;
    return issued;
}

static uint64_t trtllm_decode(request *req)
{
    bool is_whole = has(req, PG_STR("\"request_type\":\"generation_only\"")) &&
                    has(req, PG_STR("\"prompt_token_ids\":["));

    return is_whole ? number_after(req, PG_STR("\"ctx_request_id\":")) : 0;
}

void pg_split_configure(const char *protocol, const char *role)
{
    static const struct {
        const char *name;
        half *prefill, *decode;
    } protocols[] = {
        {"nixl", nixl_prefill, nixl_decode},
        {"layerwise", layerwise_prefill, layerwise_decode},
        {"sglang", sglang_prefill, sglang_decode},
        {"trtllm", trtllm_prefill, trtllm_decode},
    };

    for (size_t i = 0; i < PG_COUNT(protocols); i++) {
        if (strcmp(protocol, protocols[i].name) == 0 && strcmp(role, "prefill") == 0)
            played = protocols[i].prefill;
        if (strcmp(protocol, protocols[i].name) == 0 && strcmp(role, "decode") == 0)
            played = protocols[i].decode;
    }
    if (!played)
        pg_wire_fail("there is no role '%s' in a protocol '%s'", role, protocol);
}

pg_split_call pg_split_take(pg_vllm_answer *answer, pg_str body, pg_str request_id)
{
    request req = {.answer = answer, .body = body, .request_id = request_id};

    text.len = 0;
    uint64_t number = played(&req);
    handoffs += number != 0;
    sum += (uint32_t)number;
    return req.call;
}

void pg_split_add_metrics(pg_buf *out)
{
    pg_buf_printf(out, "vllm:bench_handoffs_total %llu\nvllm:bench_handoff_sum %u\n",
                  (unsigned long long)handoffs, sum);
}
