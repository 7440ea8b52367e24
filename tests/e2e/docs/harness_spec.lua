-- The docs' specs are only as good as their reading of a page.
local Checklist = require("support.docs.checklist")
local addresses = require("support.docs.addresses")
local pages = require("support.docs.pages")
local shell = require("support.docs.shell")

describe("the docs' harness", function()
  it("finds every fenced block, and names those that have no test", function()
    local text = "One\n```sh\ntrue\n```\n- Two\n  ~~~~ lua\n  ```\n  ~~~~\n```\nthree\n```\n"
    local page = pages.parse("page.md", text)
    assert.same({ "One\n- Two\n", "```\n" }, { page.prose, page.blocks[2].text })
    local checklist = Checklist.new(page.blocks)
    checklist:test("page.md", "true", "runs", function() end)
    assert.same({ "page.md:6", "page.md:9" }, checklist:untested())
    assert.error_matches(function()
      checklist:test("page.md", "four", "runs", function() end)
    end, "0 blocks")
  end)

  it("cuts a block into its commands", function()
    local commands = shell.commands([[
# A remark
A='x y'
B=1 \
one "$A" '# &&' \
  z && two   # Another
cat >file <<'END'
it's
END
]])
    assert.same({ "one", "x y", "# &&", "z" }, shell.words(commands[1]))
    assert.same(
      { 3, "two", "cat >file <<'END'\nit's\nEND" },
      { #commands, commands[2].text, commands[3].text }
    )
  end)

  it("refuses a text with an address that is not a test's", function()
    assert.equal(
      "curl 127.0.0.1:1/a",
      addresses.point("curl gpu:80/a", { ["gpu:80"] = "127.0.0.1:1" })
    )
    for _, text in ipairs({ "https://example.com", "gpu:80", "10.0.0.5", "--port 80" }) do
      assert.error_matches(function()
        addresses.point(text, {})
      end, "not pointed")
    end
  end)
end)
