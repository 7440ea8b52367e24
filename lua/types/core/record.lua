---@meta perigee.core.record
-- What is kept about the running exchange: notes, metrics and its timeline.
---@class perigee.core.record
---@field NUMBER integer a kind of note
---@field BOOLEAN integer
---@field TEXT integer
---@field NONE integer
---@field role_numbers table<string, integer>
local M = {}

-- Direct, as the next is; perigee.exchange.host checks for both that the job is running.
---@param key string
---@param key_len integer
---@param url string
---@param url_len integer
---@param kind integer
---@param number number
---@param text string
---@param text_len integer
function M.set_note(key, key_len, url, url_len, kind, number, text, text_len) end

---@param role integer
function M.begin_scheduling(role) end

---@param s table
---@return table<string, any> notes
---@return table<string, table<string, any>> backend_notes by URL
function M.notes(s) end

-- Replaces the start of the search that is under way; 0 for none.
---@param s table
---@param since number
---@return number earlier
function M.swap_scheduling(s, since) end

-- Counts the request in the metrics. If the engine gave no usage and the call has no estimate, it
-- does nothing and returns nil.
---@param s table
---@param leg integer|false|nil the one that gave the client's answer
---@param outcome? perigee.Outcome unless it follows from the leg
---@param prompt_tokens? integer
---@param completion_tokens? integer
---@return perigee.Outcome?
function M.conclude(s, leg, outcome, prompt_tokens, completion_tokens) end

-- Adds the request to the history. Call after `conclude`.
---@param s table
---@param is_draft boolean it is added only if the exchange ends without another call
---@param is_exported boolean
---@param leg integer|false|nil
---@param version integer
---@param stream boolean
---@param queued number
---@param waits? perigee.Wait[]
---@param ... string? path, original model, model, policy, trace, error and parent's id
function M.publish(s, is_draft, is_exported, leg, version, stream, queued, waits, ...) end

return M
