-- For `status` and the watchdog, which come through the gateway's own port with a token of their own.

local lab = require("lab")
local replicas = require("replicas")
local replies = require("replies")
local reports = require("reports")

local ENTRY = '"%s":{"state":"%s","check":"%s","code":%d,"context":%d,"since_poll":%s}'

local inspection = {}

function inspection.show_replicas(applet)
    local entries = {}
    for id, replica in pairs(lab.replicas) do
        local check = replicas.check(replica)
        entries[#entries + 1] = ENTRY:format(
            id,
            replicas.state(replica),
            check.outcome,
            check.code,
            replicas.figures(replica).context,
            reports.seconds_since_poll(replica.host) or "null"
        )
    end
    replies.send(applet, 200, "{" .. table.concat(entries, ",") .. "}")
end

return inspection
