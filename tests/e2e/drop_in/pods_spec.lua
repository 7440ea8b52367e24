local e2e = require("support")
local health = require("support.health")
local kubernetes = require("support.kubernetes")
local traffic = require("support.traffic")

local function sleeper(cluster, name, is_sleeping)
  return cluster:engine(name, {
    flag = "--enable-sleep-mode",
    is_sleeping = is_sleeping,
    handler = function(call)
      if call.path == "/is_sleeping" then
        return call:reply(200, { is_sleeping = call.mock.is_sleeping })
      end
      call.mock.is_sleeping = call.path == "/sleep"
      call:answer()
    end,
  })
end

describe("a pod", function()
  it("has production-stack's id, and is labelled while it sleeps", function()
    local cluster = kubernetes.cluster()
    sleeper(cluster, "vllm-llama-0", false)
    local router = cluster:router()
    local id = router:get("/engines").json[1].engine_id
    assert.equal("ce0ca0c3-1644-5da0-9d10-9623fa7d661c", id)
    for i, step in ipairs({ { "/sleep", "true" }, { "/wake_up", e2e.null } }) do
      assert.equal(200, router:post(step[1] .. "?id=" .. id, "").status)
      local patch = e2e.wait("a patch", function()
        return cluster.asked.patch[i]
      end)
      assert.equal(step[2], patch.json.metadata.labels.sleeping)
    end
  end)

  it("is asked whether it sleeps when it is found, and when its label changes", function()
    local cluster = kubernetes.cluster()
    local a, b = sleeper(cluster, "a", true), sleeper(cluster, "b", false)
    local router = cluster:router()
    health.wait_for(router, a, "asleep")
    health.wait_for(router, b, "up")
    b.is_sleeping, b.pod.metadata.labels = true, { sleeping = "true" }
    cluster:emit("MODIFIED", b.pod)
    health.wait_for(router, b, "asleep")
    assert.equal(503, router:chat().status)
    b.is_sleeping, b.pod.metadata.labels = false, nil
    cluster:emit("MODIFIED", b.pod)
    health.wait_for(router, b, "up")
  end)

  it("replaces the static backends when the dynamic file says so, if it can", function()
    local cluster, static = kubernetes.cluster(), e2e.mock()
    cluster:engine("pod")
    local files = e2e.directory({ ["c.yaml"] = "static_backends: " .. static.url })
    local router = e2e.router({
      args = {
        "--dynamic-config-yaml",
        files:file("c.yaml"),
        "--kubeconfig",
        cluster.files:file("config"),
      },
    })
    local function change(content)
      local mark = router:log_mark()
      files:save("c.yaml", content)
      return router:wait_for_log("dynamic config: ", mark)
    end
    local wanted = "service_discovery: k8s\nrouting_logic: roundrobin\nk8s_port: " .. cluster.port
    local kubeconfig = cluster.files:read("config")
    cluster.files:remove("config")
    traffic.assert_contains(change(wanted), "nothing was changed")
    assert.equal("Hello from mock", router:chat():text())
    cluster.files:write("config", kubeconfig)
    traffic.assert_contains(change(wanted .. "\n"), "applied")
    assert.equal("Hello from pod", router:chat():text())
    assert.equal(1, #router:get("/engines").json)
  end)
end)
