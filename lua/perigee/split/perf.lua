-- /perf_metrics, on the threads that serve requests. The records are the control thread's: see
-- perigee.perf.
local answer = require("perigee.exchange.answer")
local log = require("perigee.util.log")
local messages = require("perigee.threads.messages")
local questions = require("perigee.threads.questions")
local stages = require("perigee.core.stages")

local M = {}

local HEADERS = { ["content-type"] = "application/json", ["cache-control"] = "no-store" }
local OFF = "/perf_metrics is always empty, because --perf-metrics-max-requests is 0"
local NOT_SPLIT = "/perf_metrics is always empty, because there is no --disaggregation"

---@class perigee.PerfLeg: perigee.core.LegTimes
---@field url string

-- A split request that has been served.
---@class perigee.PerfPair
---@field id string the request's
---@field key? string the raw JSON of the id that its engines share
---@field arrived number
---@field first_token? number
---@field prefill? perigee.PerfLeg
---@field decode perigee.PerfLeg
---@field missed_at? number when a read first found it unfinished

---@param s perigee.State
---@param member perigee.Member
---@param id integer
---@return perigee.PerfLeg
local function describe_leg(s, member, id)
  local leg = stages.times(s, id) --[[@as perigee.PerfLeg]]
  leg.url = member.url
  return leg
end

-- For a request that has been served.
---@param s perigee.State
function M.note(s)
  local pair = s.pair
  -- The latest pair may be one that was given up for an earlier leg.
  local has_served = pair and pair.decode_leg and pair.decode_leg == s.leg
  if not (pair and has_served) or s.version.settings.perf_metrics_max_requests == 0 then
    return
  end
  local decode = describe_leg(s, pair.decode, pair.decode_leg)
  messages.send(messages.CONTROL, {
    kind = "perf_pair",
    pair = {
      id = s.host.request.header(s, "x-request-id"),
      key = pair.key,
      arrived = s.host.exchange.times(s),
      first_token = s.host.leg.summary(s, pair.decode_leg).first_output_at or decode.completed,
      prefill = pair.prefill_leg and describe_leg(s, pair.prefill, pair.prefill_leg),
      decode = decode,
    },
  })
end

-- Records are taken a few at a time, and only after the engines have been read. So a reader that
-- gives up leaves the rest to the next.
---@param s perigee.State
local function send_records(s)
  local left, separator = questions.ask("perf_collect", {}).count, ""
  s.host.exchange.set_head(s, 200, HEADERS)
  s.answered = true
  answer.write(s, "[")
  while left > 0 do
    local records = questions.ask("perf_take", {}).records
    if #records == 0 then
      break -- another reader has them
    end
    answer.write(s, separator .. table.concat(records, ","))
    left, separator = left - #records, ","
  end
  s.host.exchange.write(s, "]", true)
end

---@param s perigee.State
function M.serve(s)
  local settings = s.version.settings
  local why_empty = settings.perf_metrics_max_requests == 0 and OFF
    or not settings.disaggregation and NOT_SPLIT
  if why_empty then
    log.seldom("perf_metrics", "warning", why_empty)
    answer.send(s, 200, "[]", { ["x-perigee-warning"] = why_empty })
  elseif s.method == "HEAD" then
    answer.send(s, 200, "[]", HEADERS) -- it could not carry the records that a read uses up
  else
    send_records(s)
  end
end

return M
