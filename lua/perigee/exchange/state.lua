-- The runtime's private record of one exchange, called `s` wherever it is passed.
local core_host = require("perigee.exchange.host")
local core_request = require("perigee.core.request")

local M = {}

-- What a handler runs within: an exchange, a tick, or the loading of a version.
---@class perigee.Context
---@field version perigee.Version
---@field script? perigee.LoadedScript the one that is running
---@field phase? string its handler
---@field waited? number seconds that this call has spent in sleep, http and subrequest
---@field scope integer see perigee.exchange.edits
---@field callers? table<string, true> scripts whose subrequests led here, and which are skipped
---@field depth integer of subrequests
---@field on_trial? boolean among the first requests of a new version, and no script has failed yet

---@class perigee.State: perigee.Context
---@field host perigee.Host
---@field [1]? integer its job's number in the core
---@field dialect perigee.Dialect
---@field put_model? fun(s: perigee.State, model: string) if that is not the body's member
---@field stand_in? string see perigee.exchange.opaque
---@field home? string the URL of the backend that has what the request refers to
---@field req perigee.Request
---@field method string
---@field entry_path string
---@field path string
---@field query? string
---@field original_model string
---@field model string
---@field stream boolean
---@field role string
---@field is_role_exact? boolean
---@field has_protocol boolean for disaggregation
---@field splits? boolean it may be served in stages; see perigee.split
---@field split_wish? boolean `req.split`
---@field has_stages? boolean its latest attempt is more than one leg
---@field pair? perigee.Pair
---@field unamended? table<integer, integer|false> see perigee.split.answers
---@field meeting? perigee.Meeting
---@field error_type? string in place of the dialect's, for a backend's failure
---@field attempt integer
---@field priority number
---@field queued number seconds spent in the router's queue
---@field ctx? table
---@field has_timeline boolean something will read it
---@field is_traced boolean
---@field counts_stages boolean see perigee.split.metrics
---@field recorder? perigee.Recorder
---@field trace? string see perigee.traces.context
---@field waits? perigee.Wait[] in monotonic time
---@field open_wait? { since: number, queued_before: number }
---@field parent_id? string of the request whose subrequest this is
---@field batch_line? perigee.BatchLine
---@field error_code? string of the failure that ended it
---@field credential? string the client's, once it has been read
---@field identity? string of its API key; see perigee.exchange.caller
---@field fleet_key? string|false for a backend without a key, where the client's has been removed
---@field parent_caller? string
---@field caller? string
---@field caller_labels? table<string, string>
---@field prompt_text? string until the next edit
---@field prompt_tokens? integer|false until the next edit or leg
---@field is_precise boolean
---@field asked? perigee.Asked
---@field inexact? string why the prompt, as it was last read, has no token ids
---@field marks? perigee.EditMark[]
---@field chain perigee.Chain the scripts whose handlers run
---@field policy? perigee.LoadedScript the one that routes
---@field chosen_policy? perigee.LoadedScript by `req:set_policy`
---@field is_moving? boolean the leg that is being routed replaces one that still works
---@field is_shadowed? boolean the shadow policy has had its say
---@field original? perigee.State if this is a shadow policy's copy
---@field pinned? string a URL
---@field failed? table<string, true> URLs of the backends that have failed this request
---@field leg? integer the leg whose answer is, or was last, the client's
---@field member? perigee.Member its backend
---@field answered? boolean a script or an error has begun the answer
---@field accept? fun(backend: perigee.Backend): boolean of the leg that is being routed
---@field retries? integer before any output; nil while there has been one leg at most
---@field deaths? integer of engines, before any output
---@field evictions? integer before any output
---@field breaks? integer after output
---@field given_up? integer ids, by `progress:give_up`
---@field has_script_output? boolean a script has written some of the answer
---@field is_captured? boolean by `req:capture`
---@field has_ledger? boolean
---@field wishes? table<integer, perigee.core.Wishes> by leg, if a script may relay or read it
---@field is_scripted? boolean the stream came from a request that a script had changed
---@field interruption? string from `chunk:interrupt`
---@field broken? perigee.Break a script's last relay failed within the answer
---@field sends_events? boolean the answer is a stream of events
---@field outcome? perigee.Outcome unless it follows from the leg
---@field finished? boolean it has been counted, and `on_finish` has begun
---@field closers? fun(s: perigee.State)[] see perigee.exchange.closers

-- The metatable for states. What most requests leave alone costs them no memory.
---@param defaults table
---@return table
function M.class(defaults)
  defaults.host = defaults.host or core_host
  defaults.method, defaults.role, defaults.attempt, defaults.priority = "POST", "both", 1, 0
  defaults.scope, defaults.depth, defaults.queued = 0, 0, 0
  return { __index = defaults }
end

-- Contexts that are not the C core's exchanges, by the coroutine that they run on.
---@type table<thread|string, perigee.Context>
local entered = setmetatable({}, { __mode = "k" })

---@param context perigee.Context?
---@return perigee.Context? previous
function M.enter(context)
  local thread = coroutine.running() or "main"
  local previous = entered[thread]
  entered[thread] = context
  return previous
end

---@return perigee.Context?
function M.current()
  return core_request.current() or entered[coroutine.running() or "main"]
end

return M
