-- Answers a scrape in pieces, with a turn of the loop between them, so that streams go on.
local answer = require("perigee.exchange.answer")
local task = require("perigee.core.task")

local M = {}

local PIECE_BYTES = 48 * 1024
local HEADERS = { ["content-type"] = "text/plain; version=0.0.4; charset=utf-8" }

---@param s perigee.State
---@param scrape perigee.core.Scrape
function M.send(s, scrape)
  s.host.exchange.set_head(s, 200, HEADERS)
  s.answered = true
  local piece, has_more = scrape:next(PIECE_BYTES)
  while has_more do
    answer.write(s, piece)
    task.sleep(0)
    piece, has_more = scrape:next(PIECE_BYTES)
  end
  s.host.exchange.write(s, piece, true)
end

return M
