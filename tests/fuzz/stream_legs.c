#include "stream_legs.h"

#include "proxy/account.h"
#include "proxy/relay.h"

static pg_buf *written;

void pg_exchange_write(pg_exchange *exchange PG_UNUSED, pg_str data, bool last PG_UNUSED)
{
    pg_buf_add(written, data);
}

void pg_exchange_set_head(pg_exchange *exchange PG_UNUSED, int status PG_UNUSED,
                          pg_str fields PG_UNUSED, int64_t length PG_UNUSED,
                          bool send_soon PG_UNUSED)
{
}

void pg_exchange_drop_head(pg_exchange *exchange PG_UNUSED)
{
}

void pg_exchange_cut(pg_exchange *exchange PG_UNUSED)
{
    REQUIRE(!"memory runs out");
}

void pg_account_output(pg_leg *leg PG_UNUSED)
{
}

void pg_leg_update_flow(pg_leg *leg PG_UNUSED)
{
}

void pg_leg_fail(pg_leg *leg, const char *reason PG_UNUSED, const char *cause PG_UNUSED)
{
    if (pg_leg_over(leg))
        return;
    leg->state = PG_LEG_FAILED;
    leg->held.len = leg->ready;
}

void pg_leg_reject(pg_leg *leg, const char *reason, const char *cause)
{
    pg_leg_fail(leg, reason, cause);
}

/* As in leg.c, but only [DONE] makes a stream complete. */
static void on_data(pg_leg *leg, pg_str data, bool last)
{
    pg_buf scratch = {0};
    pg_str fresh = pg_relay_take_in(leg, data, last, &scratch);

    if (!pg_leg_over(leg)) {
        if (last && !leg->breaks && leg->answer.done) {
            leg->ready = leg->held.len;
            leg->state = PG_LEG_COMPLETE;
        }
        pg_relay_pass_on(leg, fresh);
        if (leg->breaks || last)
            pg_leg_fail(leg, "eof", NULL);
    }
    pg_buf_free(&scratch);
}

bool relay_leg(pg_ledger *ledger, int id, pg_str stream, fuzz_cut cut, bool is_strict,
               pg_buf *client)
{
    pg_exchange exchange = {.ledger = ledger};
    pg_leg leg = {.exchange = &exchange,
                  .id = id,
                  .call.status = 200,
                  .state = PG_LEG_ANSWERING,
                  .framing = PG_LEG_EVENTS,
                  .is_strict = is_strict,
                  .answer = PG_EMPTY_ANSWER};
    size_t starts_at = cut == FUZZ_PIECES ? fuzz_below(2 * stream.len + 1) : SIZE_MAX;
    bool ends_apart = cut != FUZZ_WHOLE && fuzz_below(2);

    written = client;
    while (!pg_leg_over(&leg)) {
        if (leg.mode == PG_LEG_HOLD && stream.len < starts_at) {
            pg_relay_start(&leg);
            continue;
        }
        pg_str piece = stream.len ? fuzz_take_piece(&stream, cut) : stream;
        on_data(&leg, piece, ends_apart ? !piece.len : !stream.len);
    }
    if (leg.mode == PG_LEG_HOLD)
        pg_relay_start(&leg);
    pg_relay_drop_held(&leg);
    free(leg.error);
    return leg.answer.done && !ledger->stopped;
}
