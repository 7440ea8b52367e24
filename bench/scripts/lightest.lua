-- A user's policy that scores every backend, by our counts and by the engine's. Equals take turns.
local turn = 0

return {
  ---@param backends perigee.Backend[]
  route = function(_, backends)
    local count, best, lowest = #backends, nil, math.huge
    turn = turn % count + 1
    for i = turn, turn + count - 1 do
      local backend = backends[i % count + 1]
      local engine = backend.engine
      local score = (backend.inflight + (engine.waiting or 0)) / backend.weight
        + (engine.kv_usage or 0)
      if score < lowest then
        best, lowest = backend, score
      end
    end
    return best
  end,
}
