-- The answers that the gateway gives by itself. Refusals are in OpenAI's form.

local lab = require("lab")

local FROM_A_HOST = '{"error":{"message":"%s","type":"server_error","code":"model_unavailable"}}'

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

local function escaped(char)
    return ("\\u%04x"):format(char:byte())
end

-- A refusal in the words of a model's host. OpenAI's and Anthropic's clients would hide those behind their retries.
function replies.from_a_host(name, message, retry_after)
    local body = FROM_A_HOST:format((message:gsub('[%c"\\]', escaped)))
    return { name = name, status = 503, body = body, retry_after = retry_after, is_final = true }
end

-- For the door and the desk, where HAProxy speaks no HTTP. It takes a refusal, or the name of one.
function replies.whole_refusal(which)
    local refusal = lab.refusals[which] or which
    local head = "HTTP/1.1 %d Refused\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
        .. "%sconnection: close\r\n\r\n"
    local retry = refusal.retry_after and ("retry-after: %d\r\n"):format(refusal.retry_after) or ""
    if refusal.is_final then retry = retry .. "x-should-retry: false\r\n" end
    return head:format(refusal.status, #refusal.body, retry) .. refusal.body
end

return replies
