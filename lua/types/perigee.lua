---@meta perigee
-- The script API, for editors that use the Lua language server.

-- A top-level member's name, or a path of names and positions such as {"messages", 1, "content"}.
-- Positions count from 1, and from -1 at the end.
---@alias perigee.Place string|(string|integer)[]

---@alias perigee.Role "both"|"encode"|"prefill"|"decode"

---@alias perigee.RouteChoice perigee.Backend|perigee.Hold

---@alias perigee.Outcome
---| "ok" # an engine answered in full
---| "engine_error" # an engine answered with a status from 400 up, or with an error event
---| "responded" # a script answered
---| "rejected" # the model is unknown
---| "unavailable" # no backend took the request
---| "failed" # the backend broke off
---| "timeout"
---| "script_error"
---| "client_left"

---@alias perigee.Unavailable
---| "unknown_model"
---| "no_backend" # the model has no backend that may take this request
---| "full" # every candidate is at its capacity; unless a script steps in, the request waits
---| "queue_full"
---| "queue_timeout"
---| "attempts_spent" # no backend could be reached
---| "refused" # the policy returned nil and a reason
---| "overloaded"
---| "too_many_legs"

-- What a file in the script directory returns. With `route` it is a policy, and otherwise a plugin.
---@class perigee.Script
---@field options? table<string, perigee.OptionSpec>
---@field priority? number plugins run from the highest to the lowest; 0 by default
---@field on_error? "fail"|"skip" "skip" by default for a policy, and "fail" for a plugin
---@field tick_interval? number seconds between calls of `on_tick` and `discover`; 1 by default
---@field init? fun(opts: table) in each Lua state, before the version goes live
---@field on_request? fun(req: perigee.Request, opts: table): any
---@field before_route? fun(req: perigee.Request, opts: table): any after every `on_request`
---@field filter? perigee.FilterHandler plugins only
---@field route? perigee.RouteHandler
---@field shortlist? fun(req: perigee.Request, opts: table): boolean? some of a large pool will do
---@field on_unavailable? fun(req: perigee.Request, reason: perigee.Unavailable, opts: table): any
---@field on_response? fun(req: perigee.Request, res: perigee.Response, opts: table): any
---@field on_chunk? perigee.ChunkHandler
---@field on_interrupt? perigee.InterruptHandler
---@field on_finish? fun(req: perigee.Request, result: perigee.Result, opts: table)
---@field on_tick? fun(opts: table) once for the process, on the control thread
---@field on_stats? fun(snapshot: perigee.Snapshot, opts: table) likewise, at intervals
---@field on_backend? fun(event: perigee.BackendEvent, opts: table) likewise, in order
---@field discover? fun(opts: table): (string|perigee.DiscoveredBackend)[]? as `on_tick`

-- The keys of a backend in the configuration file, but for `key_file`.
---@class perigee.DiscoveredBackend
---@field url string
---@field models? string[] the engine is asked, if there are none
---@field labels? table<string, string>
---@field [string] any

-- luacheck: push no max comment line length
---@alias perigee.FilterHandler fun(req: perigee.Request, backends: perigee.Backend[], opts: table): perigee.Backend[]?
---@alias perigee.RouteHandler fun(req: perigee.Request, backends: perigee.Backend[], opts: table): perigee.RouteChoice?, string?, integer?
---@alias perigee.ChunkHandler fun(req: perigee.Request, chunk: perigee.Chunk, opts: table): false?
---@alias perigee.InterruptHandler fun(req: perigee.Request, progress: perigee.Progress, opts: table): perigee.Leg?, string?
-- luacheck: pop

---@class perigee.OptionSpec
---@field default? any
---@field type? "string"|"number"|"integer"|"boolean"|"table" that of the default, if not given
---@field min? number
---@field max? number
---@field choices? any[]
---@field required? boolean
---@field secret? boolean the value is never shown
---@field help? string

-- What a backend's kind of engine can do, for scripts that continue an answer on it.
---@class perigee.Abilities
---@field takes_ids? boolean /v1/completions takes token ids, and gives them back
---@field continues_chat? boolean with `continue_final_message`
---@field continues_text? boolean a completion whose prompt has the output added
---@field continues_reasoning? boolean a final message that has only reasoning so far
---@field mixes_prompt? boolean a prompt may be ids followed by text
---@field last_assistant? "continued"|"user" how it takes a final assistant message, unless told
---@field may_echo? boolean some builds begin by repeating the message that they continue
---@field event_per_token? boolean no event has two tokens of plain text
---@field cuts_tokens? boolean the text that it holds back for stop strings may begin within a token
---@field default_max_tokens? integer of /v1/completions
---@field cap_member? string its own name for max_tokens, which wins
---@field tokenizes? string the member in which /tokenize takes the text
---@field detokenizes? string the member in which /detokenize gives it

-- An engine, as it serves one model. The load is the whole process's, as of this call.
---@class perigee.Backend
---@field url string
---@field model string
---@field role perigee.Role
---@field labels table<string, string>
---@field weight number
---@field capacity? integer
---@field fallback_only boolean
---@field engine_kind string "auto" until the engine has been recognised
---@field abilities perigee.Abilities
---@field upstream_model? string the name that the engine is sent
---@field context_length? integer from /v1/models
---@field healthy boolean it takes requests: its `health` is "up" or "warming"
---@field health perigee.Health
---@field inflight integer
---@field in_prefill integer requests that have no output yet
---@field in_decode integer
---@field pending_tokens integer uncached prompt tokens of the requests in prefill
---@field watched_tokens integer those of them in streams that no later stream has passed
---@field active_tokens integer prompt tokens of all requests in flight
---@field prefill_rate number? uncached tokens that it reads in a second; nil until that is learnt
---@field prefill_wait number seconds until it is likely to have read all that it was sent
---@field ttft_floor number? its quickest recent first token
---@field qps number requests sent to it each second, over --request-stats-window
---@field ttft number? seconds from dispatch to a stream's first token: the mean over that window
---@field ttft_p50 number?
---@field ttft_p95 number?
---@field ttft_p99 number?
---@field itl number? seconds between a stream's tokens
---@field itl_p50 number?
---@field itl_p95 number?
---@field itl_p99 number?
---@field latency number? seconds from dispatch to the end of an answer
---@field latency_p50 number?
---@field latency_p95 number?
---@field latency_p99 number?
---@field decoding_length number? seconds from a stream's first token to its end
---@field decoding_length_p50 number?
---@field decoding_length_p95 number?
---@field decoding_length_p99 number?
---@field finished integer answers that it has completed
---@field uptime number seconds since it joined the fleet
---@field engine perigee.Engine what the engine says of itself
---@field state table<string, number?> numbers that all workers share and reloads keep
local Backend = {}

-- Adds to a number in `state` in one atomic step.
---@param name string
---@param by? number 1 by default
---@return number sum
function Backend:incr(name, by) end

-- Each is nil when the engine does not export it, or its last scrape failed or is stale. Rates
-- cover the last 10 s. Shares and means cover --request-stats-window, and are nil if nothing
-- happened in it.
---@class perigee.EngineFigures
---@field age? number seconds since the scrape
---@field running? number requests that it is working on
---@field waiting? number requests in its own queue
---@field kv_usage? number the share of the KV cache in use, from 0 to 1
---@field prefix_hit_rate? number the share of prompt tokens found cached
---@field prefix_caching? false if the engine says that it has no prefix cache
---@field prefix_hits? number the engine's own total
---@field prefix_queries? number likewise
---@field external_hit_rate? number in a KV connector's cache
---@field mm_hit_rate? number in the multimodal cache
---@field prompt_tokens_per_second? number cached or not
---@field generation_tokens_per_second? number
---@field preemptions? number the engine's own total
---@field preemptions_per_second? number
---@field corrupted_requests? number the engine's own total
---@field queue_time? number mean seconds in the engine's queue
---@field ttft? number mean seconds to the first token, as the engine measures them
---@field itl? number mean seconds between tokens, likewise
---@field sleeping? boolean
---@field block_size? number tokens in a block of the KV cache
---@field kv_capacity_tokens? number
---@field lora_running? table<string, true> the adapters with running requests, by name
---@field lora_waiting? table<string, true>
---@field lora_max? number adapters in one batch
---@field draft_acceptance? number the share of draft tokens accepted
---@field draft_length? number tokens that a speculative step yields
---@field kv_transfer_bytes_per_second? number
---@field kv_transfer_time? number mean seconds for a transfer
---@field kv_transfer_failures? number the engine's own total
---@field utilization? number
---@field gpu_flops_per_second? number the engine's estimate, for one GPU
---@field gpu_bytes_per_second? number memory traffic, likewise
---@field ranks? integer data-parallel ranks behind the URL
---@field resets? integer times that its counters have begun again, as on a restart

---@class perigee.Engine: perigee.EngineFigures
local Engine = {}

-- The sum of the scraped samples that have this name and at least these labels.
---@param name string as on the engine's page, such as "vllm:request_success_total"
---@param labels? table<string, string|number>
---@return number? # nil if there is none
function Engine:series(name, labels) end

-- The same samples, one by one.
---@param name string
---@param labels? table<string, string|number>
---@return { labels: table<string, string>, value: number }[]
function Engine:samples(name, labels) end

---@class perigee.RankFigures: perigee.EngineFigures
---@field rank string

-- The fields of a backend that the router measures itself. The total has no quantiles or `uptime`.
---@class perigee.RouterFigures
---@field inflight integer
---@field in_prefill integer
---@field in_decode integer
---@field qps number
---@field finished integer
---@field [string] number?

---@class perigee.FleetStats
---@field engine perigee.EngineFigures
---@field router perigee.RouterFigures
---@field idle boolean there was no work in the interval

---@class perigee.BackendStats: perigee.FleetStats
---@field url string
---@field models string[]
---@field role perigee.Role
---@field labels table<string, string>
---@field engine_kind string
---@field ranks perigee.RankFigures[]
---@field scrape_error? string

-- Here the engines' rates, shares and means all cover the time since the last snapshot.
---@class perigee.Snapshot
---@field time number Unix time
---@field interval number seconds since the last snapshot
---@field backends perigee.BackendStats[]
---@field total perigee.FleetStats

---@alias perigee.Health
---| "up"
---| "warming" # it has just come back, and its share is growing
---| "down" # it is ejected
---| "asleep"
---| "draining" # by the admin API

---@alias perigee.BackendEventKind
---| "came" # it serves a model, and did not before
---| "went" # it has left the fleet, or serves no model any more
---| "down" # it has been ejected
---| "up"
---| "slept"
---| "woke"

---@class perigee.BackendEvent
---@field kind perigee.BackendEventKind
---@field url string
---@field models string[]
---@field role perigee.Role
---@field labels table<string, string>
---@field engine_kind string
---@field time number Unix time
---@field initial boolean no change, but how things stood when this version went live

-- A JSON text that is edited by splicing: all other bytes stay as they were.
---@class perigee.JsonDocument
local JsonDocument = {}

---@param place perigee.Place
---@return any value nil if there is none, and `perigee.json.null` for null
function JsonDocument:get(place) end

---@param place perigee.Place
---@return string? json the value's exact text
function JsonDocument:get_raw(place) end

-- The start of a string, without decoding the rest.
---@param place perigee.Place
---@param characters integer
---@return string? text nil if there is no string
function JsonDocument:get_start(place, characters) end

---@param place perigee.Place
---@return integer? length the entries of an array or an object, or the bytes of a string
function JsonDocument:len(place) end

-- Replaces or adds a value, and makes missing parents.
---@param place perigee.Place
---@param value any nil removes
function JsonDocument:set(place, value) end

---@param place perigee.Place
---@param json string? nil removes
function JsonDocument:set_raw(place, json) end

-- Inserts at the position that ends the place, or else appends to the array that it names.
---@param place perigee.Place
---@param value any
function JsonDocument:insert(place, value) end

-- Valid only within its own handlers.
---@class perigee.Request: perigee.JsonDocument
---@field id string the X-Request-Id
---@field method string
---@field entry_path string the path that the client used
---@field path string the path upstream; may be set
---@field query? string without the "?"; may be set
---@field remote_addr? string nil in a subrequest
---@field caller string its API key's name; without keys, a hash of its credential, or "anonymous"
---@field batch? { id: string, custom_id: string } if the request is a line of a batch
---@field caller_labels table<string, string> its API key's, from --key-file
---@field api "openai"|"anthropic"|"tgi"|"triton"|"vllm"|"sglang"|"mindie"
---@field original_model string
---@field model string may be set, which edits the body and changes the pool
---@field stream boolean
---@field role perigee.Role of the leg that is being routed
---@field pinned? string the URL of the backend that `pin` or `?id=` has bound it to
---@field split? boolean set it to force or forbid separate prefill and decode stages
---@field attempt integer 1, and one more for each backend that has failed the request
---@field priority number the higher leaves the router's queue first; 0 by default; may be set
---@field queued number seconds that it has waited in the router's queue
---@field ctx table for scripts' own values about this request
local Request = {}

---@param name string in any case
---@return string?
function Request:header(name) end

-- Raises for a name or a value that is not valid in HTTP.
---@param name string
---@param value string|number|nil nil removes
function Request:set_header(name, value) end

-- Keeps the answer's body, as the client gets it, for `result.body`.
---@param max_size? integer bytes; 1 MiB by default
function Request:capture(max_size) end

---@return string body with the edits so far
function Request:body() end

---@return string text of the messages, the prompt or the input, one to a line
function Request:text() end

---@return integer tokens an estimate
function Request:prompt_tokens() end

---@param backend perigee.Backend
---@return integer tokens from the prompt's start that are likely to be in that backend's cache
function Request:cached_tokens(backend) end

-- Raises in `filter` and `route`, where it is too late.
---@param name string the policy that is to route this request
function Request:set_policy(name) end

-- Sends the request to this backend and no other, without asking the policy.
---@param backend perigee.Backend? nil takes the pin away
function Request:pin(backend) end

-- Records a value for the request's timeline and for `result`.
---@param key string
---@param value string|number|boolean|nil
---@param backend? perigee.Backend the candidate that it is about, such as for a score
function Request:note(key, value, backend) end

-- Answers the request here and now. A table is sent as JSON. With a status from 400 up, text that
-- is not JSON becomes the message of an error in OpenAI's shape.
---@param status integer
---@param body? table|string
---@param headers? table<string, string|number>
---@return nil
function Request:respond(status, body, headers) end

-- Sends one stream event, beginning a stream if need be. Waits while the client is behind.
---@param event table|string a table is sent as JSON
function Request:emit(event) end

-- What `route` returns to wait in the router's queue.
---@class perigee.Hold: perigee.HoldOptions
---@field rank number

---@class perigee.HoldOptions
---@field rank? number the lowest goes first
---@field max_wait? number
---@field recheck? number seconds after which there may be room, though no load has dropped
---@field blocks? boolean no request behind this one could go either, so they are not asked
---@field otherwise? perigee.Backend where it goes after `max_wait`, or if the queue is full

-- `route` is called again whenever load drops. After `max_wait` seconds, a request that is still
-- held goes to `otherwise`, or else to the least loaded candidate.
---@param options? perigee.HoldOptions
---@return perigee.Hold
function Request:hold(options) end

---@alias perigee.Prepare fun(req: perigee.Request, backend: perigee.Backend): boolean?, string?

---@class perigee.LegPlan
---@field backend? perigee.Backend without it, the leg is routed as any request is
---@field model? string
---@field role? perigee.Role
---@field path? string
---@field headers? table<string, string|number|false> false removes
---@field body? table|string in place of the request's
---@field edits? table<string, any>|fun(req: perigee.Request) top-level members to set, or any edits
---@field accept? fun(backend: perigee.Backend): boolean narrows the candidates
---@field prepare? perigee.Prepare edits for the chosen backend; `false, reason` gives the leg up
---@field on_response? fun(req: perigee.Request, res: perigee.Response) before the scripts' own
---@field on_chunk? perigee.ChunkHandler sees this leg's events when it is relayed
---@field side? boolean a small call that ignores capacity, and is left out of the windows
---@field detach? boolean the leg outlives the request, and its answer is thrown away

-- Starts a further upstream request. What the plan changes applies to this leg alone.
---@param plan? perigee.LegPlan
---@return perigee.Leg? leg
---@return perigee.Unavailable? reason
function Request:leg(plan) end

---@class perigee.Leg
---@field backend perigee.Backend
local Leg = {}

-- Waits for the answer's head.
---@param timeout? number seconds, after which the reason is "pending" and the leg goes on
---@return perigee.Response? res
---@return string? reason
---@return string? cause
function Leg:wait(timeout) end

-- Passes the answer to the client, and waits for its end. If it breaks off, the script may relay
-- another leg or emit "[DONE]"; otherwise `on_interrupt` is asked, or the client gets an error.
---@param options? { keep_open?: boolean } for a stream that more legs or events will follow
---@return true? ok
---@return string? reason
---@return string? cause
function Leg:relay(options) end

function Leg:cancel() end

-- An engine's answer. Its body and the JSON methods wait for all of it.
---@class perigee.Response: perigee.JsonDocument
---@field status integer may be set
---@field backend perigee.Backend
local Response = {}

---@param name string
---@return string?
function Response:header(name) end

---@param name string
---@param value string|number|nil nil removes
function Response:set_header(name, value) end

---@return string? body
---@return string? cause the leg failed
function Response:body() end

---@param body string|table
function Response:set_body(body) end

-- One stream event. [DONE] and comments are passed on unseen.
---@class perigee.Chunk: perigee.JsonDocument
---@field data string may be set
local Chunk = {}

-- The same as returning false from `on_chunk`.
function Chunk:drop() end

-- In a leg's own `on_chunk`: ends the leg after this event, and calls `on_interrupt`.
---@param reason string becomes `progress.reason`
function Chunk:interrupt(reason) end

-- What an event's members of these names are to be, if it has them.
---@class perigee.Form
---@field id? any
---@field object? string with "chat.completion.chunk", a completion's text becomes a delta
---@field created? any
---@field model? any

-- Edits the event if it is plain: one choice with text, and at most token ids besides. In a leg's
-- own `on_chunk`, later plain events may then get the first such form without a call.
---@param form perigee.Form
---@return boolean is_plain
function Chunk:recast(form) end

-- How far an answer has got, over all its legs.
---@class perigee.Progress
---@field reason string see docs/api.md
---@field backend perigee.Backend the one that broke off
---@field status? integer of its answer
---@field breaks integer how often the answer has been broken after output, this time included
---@field is_resumed boolean the broken leg was from `on_interrupt`
---@field is_scripted boolean the stream began on a leg whose request a script had changed
---@field output "none"|"reasoning"|"content"|"tool_call"|"other" what kind has begun
---@field events integer how many had output
---@field text? string the content; nil past the ledger's bounds, or with several choices
---@field reasoning? string likewise
---@field reasoning_names? string[] the members of a delta that carried it
---@field roles? table<integer, true> the choices, by index, that have had their role
---@field id? string of the stream's first event, as are the next two
---@field created? number
---@field model? string
---@field prompt_tokens? integer if the engine has said
---@field output_tokens? integer likewise
---@field last_event_tokens? integer
---@field has_ids? boolean the ids are the prompt and all of the output
---@field ids_lead? boolean the engine held text back, so that of the last ids was not sent
---@field prompt_ids? perigee.JsonRaw
---@field output_ids? perigee.JsonRaw
---@field logprobs? table of a plain completion's last event
---@field body? string an evicted answer that was not streamed; it has none of the above
local Progress = {}

-- The prompt's and the output's ids as JSON, for `req:set`; nil without `has_ids`.
---@param from? integer from 1, or from -1 at the end
---@param to? integer
---@return perigee.JsonRaw?
function Progress:ids(from, to) end

-- Takes the last ids off the output, for the next leg to make again.
---@param count integer
function Progress:give_up(count) end

-- Ends the stream here: the finish reason, the usage if the client wants it, and [DONE].
---@param reason string
---@param usage? { prompt_tokens?: integer, completion_tokens?: integer } if the engine has not said
function Progress:finish(reason, usage) end

---@class perigee.Usage
---@field prompt_tokens integer
---@field completion_tokens integer
---@field total_tokens integer
---@field cached_tokens? integer
---@field estimated? true the engine gave none

-- Seconds.
---@class perigee.Timings
---@field queue number in the router's queue
---@field first_token? number from arrival to the first output
---@field total number

---@class perigee.Result
---@field outcome perigee.Outcome
---@field status? integer nil if the client left before there was one
---@field backend? perigee.Backend
---@field finish_reason? string
---@field usage perigee.Usage
---@field timings perigee.Timings
---@field notes table<string, string|number|boolean>
---@field backend_notes table<string, table<string, string|number|boolean>> by URL
---@field scripted? boolean a script wrote some of the answer, or relayed a leg that it had changed
---@field body? string after `req:capture`, unless it was too large

---@class perigee.Lead
---@field finish fun(self: perigee.Lead, value?: string) all that wait get the value
---@field leave fun(self: perigee.Lead) the one that has waited longest leads

-- Each call writes one line. Tables are shown as JSON.
---@class perigee.Log
---@field debug fun(...: any)
---@field info fun(...: any)
---@field warn fun(...: any)
---@field error fun(...: any)
---@field with fun(fields: table<string, any>): perigee.Log a log whose lines have these fields too
---@overload fun(...: any)

---@class perigee.Json
---@field null lightuserdata
---@field encode fun(value: any): string
---@field decode fun(text: string): any, string? nil and the cause, for invalid text
---@field array fun(list?: table): table marks a table, so that it is [] when empty
---@field object fun(members?: table): table
---@field raw fun(json: string): any JSON that `encode` writes as it is

-- One dictionary for all workers, which outlasts reloads. Each call is atomic, and a `ttl` is in
-- seconds. When it is full, the least recently used entries go.
---@class perigee.Shared
---@field get fun(key: string): any
---@field set fun(key: string, value: string|number|boolean|nil, ttl?: number): true?, string?
---@field add fun(key: string, value: string|number|boolean, ttl?: number): boolean?, string?
---@field incr fun(key: string, by?: number, ttl?: number): number?, string?

-- Token buckets for all workers, which outlast reloads and are never evicted. A bucket holds
-- `burst` tokens and gains `rate` each second. `take` gives true and the tokens left, or false and
-- the seconds to wait. A negative refund takes more, even into debt.
---@class perigee.Limit
---@field take fun(key: string, amount: number, rate: number, burst: number): boolean, number
---@field refund fun(key: string, amount: number, rate?: number)

-- Of length 1, and opaque.
---@class perigee.Vector

---@class perigee.EntryOptions
---@field ttl? number seconds; without it the entry stays until room is needed
---@field tags? table<string, string> 8 at most, for `purge`
---@field partition? string where searches find the vector; "" by default
---@field vector? perigee.Vector

-- Entries that all workers share, and that outlast a restart if there is a directory. All calls
-- but `size` wait, and give nil and the reason when they fail.
---@class perigee.Store
---@field get fun(self: perigee.Store, key: string): string?, string?
---@field delete fun(self: perigee.Store, key: string): boolean?, string? whether it was there
---@field purge fun(self: perigee.Store, tags?: table<string, string>): integer?, string?
---@field size fun(self: perigee.Store): integer, integer entries and bytes
local Store = {}

---@param key string
---@param value string
---@param options? perigee.EntryOptions
---@return true? ok
---@return string? reason
function Store:set(key, value, options) end

---@class perigee.SearchOptions
---@field threshold? number the lowest similarity; -1 by default
---@field limit? integer 1 by default, and 100 at most

---@class perigee.Match
---@field key string
---@field value string
---@field similarity number

---@class perigee.Vectors
---@field new fun(numbers: number[]|string): perigee.Vector?, string? a string is base64 of float32
---@field similarity fun(a: perigee.Vector, b: perigee.Vector): number?, string? the cosine
local Vectors = {}

-- Waits.
---@param store perigee.Store
---@param partition string
---@param vector perigee.Vector
---@param options? perigee.SearchOptions
---@return perigee.Match[]? matches the best first
---@return string? reason
function Vectors.search(store, partition, vector, options) end

-- Cut to 128 bytes. nil and null are the empty value.
---@alias perigee.LabelValue string|number|boolean|nil

---@class perigee.MetricOptions
---@field help? string
---@field labels? string[] 16 at most. `server` takes a backend's URL, and its series go with it
---@field values? table<string, perigee.LabelValue[]> a label's values; any other becomes "(other)"

---@class perigee.HistogramOptions: perigee.MetricOptions
---@field buckets? number[] rising upper bounds, 64 at most; from 0.005 to 10 by default

-- The methods of a metric end with a value for each label, in the order of `labels`.
---@class perigee.Counter
local Counter = {}

---@param ... perigee.LabelValue
function Counter:inc(...) end

---@param amount number finite, and not negative
---@param ... perigee.LabelValue
function Counter:add(amount, ...) end

---@class perigee.Gauge
local Gauge = {}

---@param value number? finite; nil leaves the series out of scrapes
---@param ... perigee.LabelValue
function Gauge:set(value, ...) end

-- Atomic. A gauge with no value starts from 0.
---@param amount number finite
---@param ... perigee.LabelValue
function Gauge:add(amount, ...) end

---@class perigee.Histogram
local Histogram = {}

---@param value number finite
---@param ... perigee.LabelValue
function Histogram:observe(value, ...) end

-- Metrics for /metrics, which all workers share and reloads keep. Declare them at the top of a file
-- or in `init`.
---@class perigee.Metrics
---@field counter fun(name: string, options?: perigee.MetricOptions): perigee.Counter
---@field gauge fun(name: string, options?: perigee.MetricOptions): perigee.Gauge
---@field histogram fun(name: string, options?: perigee.HistogramOptions): perigee.Histogram

---@class perigee.HttpRequest
---@field url string
---@field method? string POST if there is a body, and otherwise GET
---@field headers? table<string, string|number>
---@field body? string|table a table is sent as JSON
---@field timeout? number seconds; 10 by default
---@field max_size? integer bytes; 16 MiB by default

---@class perigee.Subrequest
---@field path? string "/v1/chat/completions" by default
---@field body? string|table
---@field headers? table<string, string|number>
---@field timeout? number seconds

---@class perigee.Reply
---@field status integer
---@field headers table<string, string> by lower-case name
---@field body string
local Reply = {}

---@return any value
---@return string? problem
function Reply:json() end

---@class perigee.RingOptions
---@field points? integer for each backend; 160 by default
---@field hash? "md5"|"xxh64" "md5" by default, which is production-stack's ring

---@class perigee.Ring
local Ring = {}

---@param key string|number
---@return perigee.Backend? backend nil only for a ring of no backends
function Ring:get(key) end

-- Each backend once, clockwise from the key.
---@param key string|number
---@return fun(): perigee.Backend?
function Ring:walk(key) end

---@class perigee.PolicyHandle
---@field name string
local PolicyHandle = {}

-- Lets that policy choose, with its own options. Its other handlers then run for the request too.
---@param req perigee.Request
---@param backends perigee.Backend[]
---@return perigee.RouteChoice? choice
---@return string? reason
---@return integer? status
function PolicyHandle:route(req, backends) end

---@class perigee
---@field version string
---@field log perigee.Log
---@field json perigee.Json
---@field shared perigee.Shared
---@field limit perigee.Limit
---@field metrics perigee.Metrics
---@field vectors perigee.Vectors
local perigee = {}

---@return number seconds since the Unix epoch
function perigee.now() end

---@param seconds number
function perigee.sleep(seconds) end

-- The same in every version and on every machine.
---@param text string
---@param seed? integer
---@return integer # at least 0 and below 2^53
function perigee.hash(text, seed) end

-- For keys that nobody must be able to make collide.
---@param text string
---@return string # SHA-256, as 64 lower-case hex digits
function perigee.digest(text) end

-- The backend with the lowest score. Ties are broken at random.
---@param backends perigee.Backend[]
---@param score fun(backend: perigee.Backend): number? nil leaves that backend out
---@return perigee.Backend? backend
---@return number? score
function perigee.lowest(backends, score) end

-- Cheap enough to call for every request.
---@param backends perigee.Backend[]
---@param options? perigee.RingOptions
---@return perigee.Ring
function perigee.ring(backends, options) end

---@param model? string every model's, if nil
---@return perigee.Backend[] backends full ones too
function perigee.backends(model) end

---@param name string
---@return perigee.PolicyHandle
function perigee.policy(name) end

-- Waits for the whole answer, whatever its status.
---@param request string|perigee.HttpRequest
---@return perigee.Reply? reply
---@return string? reason
function perigee.http(request) end

-- Sends a request of the script's own through the router, and waits for the whole answer. The
-- calling script is skipped for it.
---@param request perigee.Subrequest
---@return perigee.Reply? reply
---@return string? reason
function perigee.subrequest(request) end

-- Waits. Of the requests with this key, one leads. The others get its value, or none in time.
---@param key string
---@param timeout? number
---@return perigee.Lead? lead
---@return string? value
function perigee.flight(key, timeout) end

-- A name space of entries. It can be called while scripts load.
---@param name string
---@return perigee.Store
function perigee.store(name) end

return perigee
