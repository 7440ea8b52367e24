#include "ledger/amend.h"

#include "ledger/patch.h"
#include "json/scan.h"
#include "json/text.h"
#include "json/value.h"

#define DETAILS "prompt_tokens_details"
#define MAX_DETAILS_SIZE (4 * PG_KIB)

typedef struct {
    pg_json_walker walker;
    const pg_amendment *amendment;
    pg_buf *out;
    const char *copied; /* the text before this has been dealt with */
    bool has_details;
} amender;

void pg_amendment_free(pg_amendment *amendment)
{
    if (!amendment)
        return;
    pg_buf_free(&amendment->hidden);
    pg_buf_free(&amendment->details);
    free(amendment);
}

void pg_amendment_take_details(pg_amendment *amendment, pg_str answer)
{
    pg_buf_free(&amendment->details);
    pg_str details =
        pg_json_get(pg_json_get(pg_json_root(answer), PG_STR("usage")), PG_STR(DETAILS));
    if (pg_json_type_of(details) == PG_JSON_NULL)
        details = PG_STR("{\"cached_tokens\":0}");
    if (pg_json_type_of(details) != PG_JSON_OBJECT || details.len > MAX_DETAILS_SIZE)
        return;
    pg_buf_add(&amendment->details, details);
    /* It may go into an event, which is one line. In JSON a line break is only white space. */
    for (size_t i = 0; i < amendment->details.len; i++) {
        if (pg_json_is_space(amendment->details.ptr[i]))
            amendment->details.ptr[i] = ' ';
    }
}

/* Whether a lower-case letter or an underscore may be escaped, which no engine's encoder does. */
static bool may_hide_name(pg_str json)
{
    const char *end = json.ptr + json.len;

    for (const char *at = json.ptr; (at = memchr(at, '\\', (size_t)(end - at))); at++) {
        if (end - at > 4 && memcmp(at, "\\u00", 4) == 0 && at[4] >= '5' && at[4] <= '7')
            return true;
    }
    return false;
}

bool pg_amend_may_apply(const pg_amendment *amendment, pg_str json, bool has_usage)
{
    if (has_usage && amendment->details.len)
        return true;
    for (pg_str names = pg_buf_str(&amendment->hidden); names.len;) {
        pg_str name = pg_str_split(&names, ' ');
        if (memmem(json.ptr, json.len, name.ptr, name.len))
            return true;
    }
    return may_hide_name(json);
}

static bool is_hidden(const pg_amendment *amendment, pg_str key)
{
    for (pg_str names = pg_buf_str(&amendment->hidden); key.ptr && names.len;) {
        if (pg_json_key_is(key, pg_str_split(&names, ' ')))
            return true;
    }
    return false;
}

static void copy_up_to(amender *self, const char *end)
{
    pg_buf_add(self->out, pg_json_between(self->copied, end));
    self->copied = end;
}

static void visit_usage(amender *self, int depth, pg_str value)
{
    pg_str details = pg_buf_str(&self->amendment->details);

    if (depth == 2 && pg_str_eq(self->walker.keys[2], PG_STR(DETAILS))) {
        copy_up_to(self, value.ptr);
        pg_buf_add(self->out, details);
        self->copied += value.len;
        self->has_details = true;
    } else if (depth == 1 && !self->has_details && value.ptr[0] == '{' && pg_json_count(value)) {
        copy_up_to(self, value.ptr + value.len - 1);
        pg_buf_add(self->out, PG_STR(",\"" DETAILS "\":"));
        pg_buf_add(self->out, details);
    }
    self->has_details &= depth > 1; /* of repeated members, clients read the last */
}

static void visit(pg_json_walker *walker, int depth, pg_str value)
{
    amender *self = PG_OWNER(walker, amender, walker);
    const pg_str *keys = walker->keys;

    if (depth < 1)
        return;
    if (pg_str_eq(keys[1], PG_STR("usage"))) {
        if (self->amendment->details.len)
            visit_usage(self, depth, value);
    } else if (depth == (pg_str_eq(keys[1], PG_STR("choices")) ? 3 : 1) &&
               is_hidden(self->amendment, keys[depth])) {
        copy_up_to(self, keys[depth].ptr - 1);
        self->copied = pg_patch_drop_comma(self->out, value.ptr + value.len);
    }
}

void pg_amend(const pg_amendment *amendment, pg_str json, pg_buf *out)
{
    amender self = {.walker.visit = visit, .amendment = amendment, .out = out, .copied = json.ptr};

    pg_json_walk(json, &self.walker);
    copy_up_to(&self, json.ptr + json.len);
}
