---@meta perigee.core.prompt
---@class perigee.core.prompt
local M = {}

-- A prompt that belongs to no job, for the stand-in hosts.
---@class perigee.core.Prompt
local Prompt = {}

-- Frees its blocks ahead of the collector.
function Prompt:close() end

---@class perigee.core.PromptLayout

---@param identity string[] members that keep prompts apart, such as the model
---@param parts string[] members with the contents, in the order in which an engine reads them
---@return perigee.core.PromptLayout
function M.layout(identity, parts) end

---@return perigee.core.Prompt
function M.new() end

---@param prompt perigee.core.Prompt
---@param layout perigee.core.PromptLayout
---@param meter? perigee.core.Meter
---@param body string
---@return integer tokens
function M.read_text(prompt, layout, meter, body) end

-- Direct, as the next is; perigee.exchange.host checks for both that the job is running.
---@param layout perigee.core.PromptLayout
---@param meter? perigee.core.Meter
---@return integer tokens
function M.read_running(layout, meter) end

---@param prompt? perigee.core.Prompt the running job's, if nil
---@param matched ffi.cdata*
---@param slots integer
---@return number block_tokens
function M.match(prompt, matched, slots) end

---@param s perigee.State|perigee.core.Prompt
---@return string hashes four bytes for each block. They differ from process to process
function M.blocks(s) end

---@return integer
function M.index_bytes() end

return M
