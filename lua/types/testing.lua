---@meta perigee.testing
-- Tests scripts with no server. `req`, routing and the handlers' order are the router's own; the
-- backends, the clock and the network are fakes. Run specs with `perigee test`.
local testing = {}

---@class perigee.testing.RequestFields
---@field text? string the one user message; "Hello" by default
---@field model? string "m" by default
---@field stream? boolean
---@field body? table|string more members or, as a string, the exact body
---@field headers? table<string, string>
---@field path? string "/v1/chat/completions" by default
---@field query? string
---@field remote_addr? string
---@field caller? string the name of its API key
---@field batch? { id: string, custom_id: string } makes it a line of a batch
---@field caller_labels? table<string, string>

-- A request as a backend got it.
---@class perigee.testing.Call
---@field backend perigee.Backend
---@field path string with the query
---@field headers table<string, string> by lower-case name
---@field body string
---@field json table
---@field detached boolean

---@class perigee.testing.Reply
---@field status? integer
---@field headers? table<string, string>
---@field body? table|string
---@field events? (table|string)[] makes it a stream; [DONE] is added unless it breaks
---@field breaks? "unreachable"|"reset"|"eof"|"stall"

---@class perigee.testing.BackendFields
---@field url? string
---@field model? string "m" by default
---@field role? perigee.Role
---@field labels? table<string, string>
---@field weight? number
---@field capacity? integer
---@field fallback_only? boolean
---@field engine_kind? string
---@field upstream_model? string
---@field context_length? integer
---@field healthy? boolean
---@field health? perigee.Health
---@field inflight? integer
---@field in_prefill? integer
---@field in_decode? integer
---@field pending_tokens? integer
---@field watched_tokens? integer all of `pending_tokens`, unless it is given
---@field active_tokens? integer
---@field cached_tokens? integer what `req:cached_tokens` gives for it, up to the whole prompt
---@field prefill_rate? number
---@field prefill_wait? number
---@field ttft_floor? number
---@field qps? number
---@field ttft? number
---@field ttft_p50? number
---@field ttft_p95? number
---@field ttft_p99? number
---@field itl? number
---@field itl_p50? number
---@field itl_p95? number
---@field itl_p99? number
---@field latency? number
---@field latency_p50? number
---@field latency_p95? number
---@field latency_p99? number
---@field decoding_length? number
---@field decoding_length_p50? number
---@field decoding_length_p95? number
---@field decoding_length_p99? number
---@field finished? integer
---@field uptime? number
---@field state? table<string, number>
---@field engine? perigee.EngineFigures none by default
---@field metrics? string Prometheus' text format, for `engine:series` and `engine:samples`
---@field reply? perigee.testing.Reply|fun(call: perigee.testing.Call): perigee.testing.Reply

---@class perigee.testing.Setup
---@field options? table the script's; with several scripts, a table for each by its name
---@field policy? string the first policy among the scripts, by default
---@field backends? perigee.Backend[] two idle ones by default
---@field http? fun(request: perigee.HttpRequest): perigee.testing.Reply?, string? for perigee.http
---@field allow_errors? boolean a failing script is handled as in the router, and does not raise
---@field dir? string the spec's own directory by default

---@class perigee.testing.Answer
---@field status integer
---@field headers table<string, string> by lower-case name
---@field body string
---@field json? any
---@field events any[] each decoded, if it is JSON
---@field backend? perigee.Backend
---@field calls perigee.testing.Call[] every leg
---@field result? perigee.Result

---@class perigee.testing.Rig
---@field backends perigee.Backend[]
---@field shared perigee.Shared this rig's `perigee.shared`
---@field logs string[]
---@field errors string[]
local Rig = {}

-- Runs the filters and the policy, and sends nothing.
---@param request? perigee.Request|perigee.testing.RequestFields
---@param backends? perigee.Backend[] the rig's own by default
---@return perigee.RouteChoice? choice
---@return string? reason
---@return integer? status
function Rig:route(request, backends) end

-- Runs a request through every handler.
---@param request? perigee.Request|perigee.testing.RequestFields
---@param backends? perigee.Backend[] the rig's own by default
---@return perigee.testing.Answer
function Rig:send(request, backends) end

-- Calls each `on_tick` once.
function Rig:tick() end

-- Calls each `discover` once. The rig's own backends stay as they are.
---@return perigee.DiscoveredBackend[] # checked, and with their defaults
function Rig:discover() end

-- Calls each `on_stats` once, with a snapshot of the rig's backends.
function Rig:stats() end

-- Calls each `on_backend` once. The rig's backends stay as they are.
---@param kind perigee.BackendEventKind
---@param backend? perigee.Backend the rig's first by default
---@param initial? boolean
function Rig:backend_event(kind, backend, initial) end

-- One series of a metric that this rig's scripts declare, or nil if a scrape would not show it.
---@param name string
---@param ... perigee.LabelValue as they are exported, so "(other)" for what is not listed
---@return number|{ count: integer, sum: number }|nil value the table for a histogram
function Rig:metric(name, ...) end

-- Moves time on, for `perigee.now`, expiry and token buckets.
---@param seconds number
function Rig:advance(seconds) end

-- Loads scripts by name, with lib/ and the bundled policies. Raises as a reload would fail.
---@param scripts? string|string[] nil loads the whole directory, with its perigee.yaml
---@param setup? perigee.testing.Setup
---@return perigee.testing.Rig
function testing.load(scripts, setup) end

---@param fields? perigee.testing.RequestFields
---@return perigee.Request
function testing.request(fields) end

---@param fields? perigee.testing.BackendFields
---@return perigee.Backend
function testing.backend(fields) end

return testing
