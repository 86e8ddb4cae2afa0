-- For `status` and the watchdog, which come through the gateway's own port with a token of their own.

local lab = require("lab")
local queue = require("queue")
local replicas = require("replicas")
local replies = require("replies")
local reports = require("reports")
local slots = require("slots")

local ENTRY = '"%s":{"state":"%s","check":"%s","code":%d,"context":%d,"since_poll":%s,"requests":%d,"waiting":%d}'

local inspection = {}

function inspection.show_replicas(applet)
    local entries, waiting = {}, queue.count_waiting()
    for id, replica in pairs(lab.replicas) do
        local check = replicas.check(replica)
        entries[#entries + 1] = ENTRY:format(
            id,
            replicas.state(replica),
            check.outcome,
            check.code,
            replicas.figures(replica).context,
            reports.seconds_since_poll(replica.host) or "null",
            slots.taken(applet, replica),
            waiting[replica.name] or 0
        )
    end
    replies.send(applet, 200, "{" .. table.concat(entries, ",") .. "}")
end

return inspection
