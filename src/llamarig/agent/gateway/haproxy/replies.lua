-- The answers that the gateway gives by itself. Refusals are in OpenAI's form.

local lab = require("lab")

local replies = {}

function replies.send(applet, status, body, retry_after)
    applet:set_status(status)
    applet:add_header("content-type", "application/json")
    applet:add_header("content-length", tostring(#body))
    if retry_after then applet:add_header("retry-after", tostring(retry_after)) end
    applet:start_response()
    applet:send(body)
end

function replies.refuse(applet, name)
    local refusal = lab.refusals[name]
    replies.send(applet, refusal.status, refusal.body, refusal.retry_after)
end

-- For the door and the desk, where HAProxy speaks no HTTP.
function replies.whole_refusal(name)
    local refusal = lab.refusals[name]
    local head = "HTTP/1.1 %d Refused\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
        .. "%sconnection: close\r\n\r\n"
    local retry = refusal.retry_after and ("retry-after: %d\r\n"):format(refusal.retry_after) or ""
    return head:format(refusal.status, #refusal.body, retry) .. refusal.body
end

return replies
