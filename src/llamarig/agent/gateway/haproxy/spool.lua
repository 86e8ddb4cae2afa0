-- Writes down what becomes of each request, for `usage/intake.py` to read. Nothing needs to be listening.
--
-- A line has a kind, the request's ID and the time, and then:
--   begin   person, address, path, and the worker's PID
--   route   model, and its host once it has a slot
--   end     status, prompt, cached and completion tokens, the time of the first token, tokens a second
-- Tabs part them, and what is not known is empty. After a reload, two workers may write the lines of one request.

local clock = require("clock")
local lab = require("lab")

local spool = {}

function spool.write(kind, id, ...)
    local file = io.open(("%s/usage-%d.spool"):format(lab.folder, os.time() // 3600), "a")
    if not file then return end
    file:write(table.concat({ kind, id, ("%.4f"):format(clock.now()), ... }, "\t") .. "\n")
    file:close()
end

return spool
