#include "prefix/prompt.h"

#include <math.h>
#include <pthread.h>

#include "prefix/fingerprint.h"
#include "util/random.h"
#include "json/text.h"
#include "json/value.h"

#define TOKEN_BYTES 4
#define ID_BATCH 256
/* What an image costs depends on the model and its pixels, and hardly on its bytes. */
#define MEDIA_TOKENS ((size_t)512)
/* The messages, one of them, its parts, one of those, and as much again for a tool's result. */
#define MAX_DEPTH 6

typedef struct {
    pg_chain chain;
    size_t fixed_tokens;
    const pg_json_doc *doc;
} reader;

/* Keeps recorded hashes from being looked up, and clients from choosing the index's buckets. */
static _Atomic uint64_t secret;

static void choose_secret(void)
{
    secret = pg_random();
}

uint64_t pg_prompt_secret(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, choose_secret);
    return atomic_load_explicit(&secret, memory_order_relaxed);
}

void pg_prompt_set_secret(uint64_t agreed)
{
    pg_prompt_secret(); /* or the first use would replace it */
    secret = agreed;
}

static pg_str content_of(pg_str string)
{
    return (pg_str){string.ptr + 1, string.len - 2};
}

static bool is_media(pg_str type)
{
    static const char *const kinds[] = {
        "image_url",  "image",     "input_image", "image_embeds", "video_url",
        "video",      "audio_url", "input_audio", "audio",        "file",
        "input_file", "document",  "image_pil",
    };

    for (size_t i = 0; i < PG_COUNT(kinds); i++) {
        if (pg_json_key_is(type, pg_str_of(kinds[i])))
            return true;
    }
    return false;
}

static void read_value(reader *in, pg_str value, int depth);

static pg_str take_value(const char **cursor, const char *end)
{
    pg_str value = pg_json_between(*cursor, pg_json_skip(*cursor, end));

    *cursor = pg_json_skip_separators(value.ptr + value.len);
    return value;
}

/* The same, for a value that may be a long text. */
static pg_str take_member_value(const reader *in, const char **cursor, const char *end)
{
    const pg_json_string *known =
        in->doc && **cursor == '"' ? pg_json_doc_string(in->doc, *cursor + 1) : NULL;

    if (!known)
        return take_value(cursor, end);
    pg_str value = {*cursor, known->end - known->start + 2};
    *cursor = pg_json_skip_separators(value.ptr + value.len);
    return value;
}

static void read_text(reader *in, pg_str content)
{
    const pg_json_string *known = in->doc ? pg_json_doc_string(in->doc, content.ptr) : NULL;
    size_t usual = known ? known->respelt - known->start : 0;

    pg_chain_add(&in->chain, pg_str_cut(content, usual));
    pg_chain_add_text(&in->chain, pg_str_after(content, usual));
    pg_chain_add(&in->chain, PG_STR("\n")); /* which no string has unescaped */
}

/* A message or a part: all that describes it, such as its role, and then its text. It starts at
 * `at` and lies before `end`. Returns its own end, which saves a pass over its text to find that.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static const char *read_object(reader *in, const char *at, const char *end, int depth)
{
    pg_fingerprint header = {0};
    pg_str content = PG_STR_NONE, text = PG_STR_NONE;
    pg_str data = PG_STR_NONE, shape = PG_STR_NONE;
    bool has_media = false, is_tensor = false;

    for (at = pg_json_skip_separators(at + 1); *at != '}';) {
        pg_str key = content_of(take_value(&at, end));
        pg_str value = take_member_value(in, &at, end);
        bool is_type =
            pg_json_type_of(value) == PG_JSON_STRING && pg_json_key_is(key, PG_STR("type"));
        if (pg_json_key_is(key, PG_STR("content")))
            content = value;
        else if (pg_json_key_is(key, PG_STR("text")))
            text = value;
        else if (pg_json_key_is(key, PG_STR("data")))
            data = value;
        else if (pg_json_key_is(key, PG_STR("shape")))
            shape = value;
        else if (!(is_type && pg_json_key_is(content_of(value), PG_STR("text"))) &&
                 !pg_json_key_is(key, PG_STR("cache_control")))
            pg_fingerprint_add_member(&header, key, pg_fingerprint_of(value));
        has_media |= is_type && is_media(content_of(value));
        is_tensor |= pg_json_key_is(key, PG_STR("datatype"));
    }
    /* A tensor's data is its text, and its shape grows with that. */
    if (data.ptr && !is_tensor)
        pg_fingerprint_add_member(&header, PG_STR("data"), pg_fingerprint_of(data));
    if (shape.ptr && !is_tensor)
        pg_fingerprint_add_member(&header, PG_STR("shape"), pg_fingerprint_of(shape));
    if (has_media) {
        in->fixed_tokens += MEDIA_TOKENS;
        header.size = MEDIA_TOKENS * TOKEN_BYTES;
    }
    if (header.size)
        pg_chain_add_stand_in(&in->chain, header.hash, header.size);
    read_value(in, content, depth + 1);
    read_value(in, is_tensor ? data : text, depth + 1);
    return at + 1;
}

/* Adds the run of plainly spelt token ids at `at`, or some of it. Returns where that ends. */
static const char *read_ids(reader *in, const char *at, const char *end)
{
    uint32_t ids[ID_BATCH];
    size_t count = 0;

    for (unsigned len; count < ID_BATCH && (len = pg_json_take_id(at, end, &ids[count])); count++)
        at += len;
    pg_chain_add(&in->chain, (pg_str){(const char *)ids, count * TOKEN_BYTES});
    in->fixed_tokens += count;
    return at;
}

/* A token id stands for itself, however it is spelt. */
static void read_number(reader *in, pg_str value)
{
    double number;

    pg_json_number(value, &number);
    bool is_id = number >= 0 && number <= UINT32_MAX && number == floor(number);
    uint32_t bytes = is_id ? (uint32_t)number : (uint32_t)pg_fingerprint_of(value).hash;
    pg_chain_add(&in->chain, (pg_str){(const char *)&bytes, TOKEN_BYTES});
    in->fixed_tokens++;
}

// NOLINTNEXTLINE(misc-no-recursion)
static void read_array(reader *in, pg_str array, int depth)
{
    const char *end = array.ptr + array.len;

    for (const char *at = pg_json_skip_separators(array.ptr + 1); *at != ']';) {
        const char *after_ids = pg_json_is_digit(*at) ? read_ids(in, at, end) : at;
        if (after_ids != at)
            at = pg_json_skip_separators(after_ids);
        else if (*at == '{' && depth + 1 < MAX_DEPTH)
            at = pg_json_skip_separators(read_object(in, at, end, depth + 1));
        else
            read_value(in, take_value(&at, end), depth + 1);
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static void read_value(reader *in, pg_str value, int depth)
{
    pg_json_type type = pg_json_type_of(value);

    if (type == PG_JSON_ABSENT || type == PG_JSON_NULL)
        return;
    if (type == PG_JSON_STRING) {
        read_text(in, content_of(value));
    } else if (type == PG_JSON_ARRAY && depth < MAX_DEPTH) {
        read_array(in, value, depth);
    } else if (type == PG_JSON_OBJECT && depth < MAX_DEPTH) {
        read_object(in, value.ptr, value.ptr + value.len, depth);
    } else if (type == PG_JSON_NUMBER) {
        read_number(in, value);
    } else {
        pg_fingerprint rest = pg_fingerprint_of(value);
        pg_chain_add_stand_in(&in->chain, rest.hash, rest.size);
    }
}

void pg_prompt_read(pg_prompt *prompt, const pg_json_doc *doc, const pg_str *identity,
                    size_t identity_count, const pg_str *parts, size_t part_count)
{
    reader in;
    uint64_t seed = pg_prompt_secret();

    for (size_t i = 0; i < identity_count; i++)
        seed = pg_chain_mix(identity[i].len ? pg_fingerprint_of(identity[i]).hash : 0, seed);
    pg_buf_clear(&prompt->blocks);
    pg_chain_init(&in.chain, seed, &prompt->blocks);
    in.fixed_tokens = 0;
    in.doc = doc && doc->strings ? doc : NULL;
    for (size_t i = 0; i < part_count; i++)
        read_value(&in, parts[i], 0);
    prompt->uses_ids = false;
    prompt->size = in.chain.size;
    prompt->fixed_tokens = in.fixed_tokens;
}

void pg_prompt_estimate(pg_prompt *prompt, double tokens_per_byte)
{
    size_t text_size = prompt->size - prompt->fixed_tokens * TOKEN_BYTES;

    prompt->tokens = (double)prompt->fixed_tokens + ceil((double)text_size * tokens_per_byte);
}
