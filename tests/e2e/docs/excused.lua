-- The commands in the docs that commands_spec.lua does not run, and what it checks instead.
-- `calls` are patterns for the start of a command, and `check` gets its words.
local assert = require("luassert")
local e2e = require("support")
local http = require("support.http")
local pages = require("support.docs.pages")
local uv = require("luv")

local UNKNOWN_FLAG = "--no-such-flag"
local PARSER_SECONDS = 60

local function assert_has(path, text)
  assert.truthy(pages.read(path):find(text, 1, true), ("%s lacks %q"):format(path, text))
end

local function assert_executable(path)
  assert.is_true(uv.fs_access(path, "X"), path)
end

-- A parser that complains of one more flag, and of nothing else, has taken all the others.
-- `parser` stands in for a script that would build or install before it reads its flags.
local function parsed(words, parser)
  assert_executable(words[1])
  local command = parser and { "python3", "-B", parser } or { words[1] }
  for i = 2, #words + 1 do
    command[#command + 1] = words[i] or UNKNOWN_FLAG
  end
  local script = e2e.process(command, { env = { PYTHONDONTWRITEBYTECODE = "1" } })
  assert.not_equal(0, script:wait_exit(PARSER_SECONDS))
  local complaint = script.stderr:match("error: ([^\n]*)") or script.stderr
  -- With one CPU, the benchmark's parser gets no further than its own default.
  if not (complaint:find("two different CPUs") and #uv.cpu_info() == 1) then
    assert.matches("^un[%a ]+:? " .. UNKNOWN_FLAG:gsub("%-", "%%-"), complaint)
  end
end

local function parsed_by(parser)
  return function(words)
    assert_has(words[1], parser)
    parsed(words, parser)
  end
end

local function without_arguments(words)
  assert_executable(words[1])
  assert.equal(1, #words)
end

local function run_by(path, text)
  return function()
    assert_has(path, text)
  end
end

local function fuzz_targets(words)
  assert_has(".ci/run", words[1])
  for i = tonumber(words[2]) and 3 or 2, #words do
    assert.truthy(uv.fs_stat(("tests/fuzz/%s_fuzz.c"):format(words[i])), words[i])
  end
end

local function json_arguments(words)
  for _, word in ipairs(words) do
    assert.truthy(not word:find("^{") or http.decode(word), word)
  end
end

local function docker(words)
  if words[2] == "build" then
    return assert.truthy(uv.fs_stat(words[#words] .. "/Dockerfile"))
  end
  local line = table.concat(words, " ")
  assert_has("Dockerfile", "EXPOSE " .. line:match(" %-p %d+:(%d+)"))
  local args = { "check" }
  for word in line:match("/perigee:%S+ (%-%-.*)"):gmatch("%S+") do
    args[#args + 1] = word == line:match(" %-v [^:]+:([^:]+)") and "examples/scripts" or word
  end
  local done = e2e.run(args)
  assert.same({ 0, "" }, { done.status, done.stderr })
end

local function packaged(words)
  for _, word in ipairs(words) do
    if word:find("^/etc/") then
      assert_has("packaging/debian/conffiles", word)
    elseif word == "perigee" then
      assert_has("cmake/install.cmake", "/perigee.service")
    end
  end
end

local function needed_for_a_package(words)
  assert_has("scripts/lib.sh", ("DEB_PACKAGES=(%s)"):format(table.concat(words, " ", 4)))
end

return {
  -- Another part of CI runs these.
  {
    calls = { "tests/run.sh", ".ci/lint" },
    check = parsed,
    reason = "is CI itself, but for the suite `vllm`, which installs 6 GB",
  },
  { calls = { ".ci/run", "tests/package.sh" }, check = without_arguments, reason = "is CI itself" },
  { calls = { "bench/chaos.sh" }, check = parsed, reason = "is run by CI, for half a minute" },
  { calls = { "tests/fuzz.sh" }, check = fuzz_targets, reason = "is CI itself, or takes minutes" },
  { calls = { "examples/demo.sh" }, check = parsed, reason = "is run by demo_spec.lua" },
  {
    calls = { "cmake " },
    check = run_by("tests/package.sh", "documented_commands '^cmake '"),
    reason = "is run by tests/package.sh",
  },
  {
    calls = { "sudo cmake ", "sudo useradd ", "sudo mkdir ", "sudo cp " },
    check = run_by("tests/package/checks.sh", "'^sudo (cmake|useradd|mkdir|cp) '"),
    reason = "is run by tests/package.sh",
  },
  {
    calls = { "sudo apt install ./build/" },
    check = run_by("tests/package/checks.sh", "perigee_*.deb"),
    reason = "is done by tests/package.sh, with dpkg",
  },
  {
    calls = { "examples/embedder.sh$" },
    check = run_by("tests/real/test_semantic_cache.py", "embedder.sh"),
    reason = "is run by the suite `real`",
  },
  {
    calls = { "bench/questions.sh" },
    check = run_by("tests/real/test_docs.py", "bench/questions.sh"),
    reason = "is run by the suite `real`",
  },
  {
    calls = { "kubectl apply .* examples/kubernetes/$" },
    check = run_by("tests/real/test_kubernetes.py", "examples/kubernetes"),
    reason = "is done by the suite `real`, without kubectl",
  },

  -- CI cannot run these.
  {
    calls = { "vllm serve ", "python %-m sglang", "trtllm%-serve ", "lmcache_server " },
    check = json_arguments,
    reason = "needs an engine on an accelerator",
  },
  { calls = { "docker " }, check = docker, reason = "needs Docker's daemon" },
  {
    calls = { "sudo systemctl ", "sudoedit ", "ssh " },
    check = packaged,
    reason = "needs systemd, an editor or another machine",
  },
  {
    calls = { "sudo apt install %a" },
    check = needed_for_a_package,
    reason = "changes the machine",
  },
  { calls = { "bench/run.sh", "bench/replay.sh" }, check = parsed, reason = "takes minutes" },
  {
    calls = { "bench/policies.sh" },
    check = parsed_by("bench/policies.py"),
    reason = "takes half an hour",
  },
}
