-- An HTTP request, read from the bytes that HAProxy's own parser has written, and written out again.

local NOT_PASSED_ON = {
    authorization = true, connection = true, expect = true,
    ["content-length"] = true, ["transfer-encoding"] = true, ["x-api-key"] = true,
    -- A llama-server that limits its origins answers 403 by these. The gateway has checked a key, and does CORS itself.
    host = true, origin = true, ["sec-fetch-site"] = true,
}

local messages = {}

function messages.new()
    return { unread = "", pieces = {}, received = 0 }
end

local function read_head(message)
    local head_end, body_before = message.unread:find("\r\n\r\n", 1, true)
    if not head_end then return end
    local head = message.unread:sub(1, head_end - 1)
    message.unread = message.unread:sub(body_before + 1)
    local target
    message.method, target, message.version = head:match("^(%S+) (%S+) (%S+)")
    message.path, message.query = target:gsub("^%a+://[^/]*", ""):match("^([^?]*)(.*)")
    message.headers, message.lines = {}, {}
    for name, value in head:gmatch("\r\n([^:]+): ?([^\r]*)") do
        message.headers[name] = value
        if not (NOT_PASSED_ON[name] or name:find("^x%-rig%-")) then table.insert(message.lines, name .. ": " .. value) end
    end
    message.is_chunked = message.headers["transfer-encoding"] ~= nil
    message.left = tonumber(message.headers["content-length"] or 0) -- of the body, or of its present chunk
end

-- Says whether there is more to read of it now.
local function begin_chunk(message)
    local size, after = message.unread:match("^%s*(%x+)[^\n]*\n()")
    if not size then return false end
    if tonumber(size, 16) == 0 then
        message.is_chunked = not message.unread:find("\r\n\r\n", after - 2, true)
        return false
    end
    message.left, message.unread = tonumber(size, 16), message.unread:sub(after)
    return true
end

function messages.feed(message, bytes)
    message.unread = message.unread == "" and bytes or message.unread .. bytes
    if not message.headers then read_head(message) end
    while message.headers and message.unread ~= "" and (message.left > 0 or message.is_chunked and begin_chunk(message)) do
        local piece = message.unread
        if #piece > message.left then piece = piece:sub(1, message.left) end
        table.insert(message.pieces, piece)
        message.unread = message.unread:sub(#piece + 1)
        message.left = message.left - #piece
        message.received = message.received + #piece
    end
end

function messages.is_complete(message)
    return message.headers and message.left == 0 and not message.is_chunked
end

function messages.head(message, path, more_headers)
    local start = ("%s %s%s %s"):format(message.method, path, message.query, message.version)
    local lines = { start, "host: localhost", "connection: close" }
    table.move(message.lines, 1, #message.lines, #lines + 1, lines)
    for name, value in pairs(more_headers) do table.insert(lines, name .. ": " .. value) end
    table.insert(lines, "content-length: " .. message.received)
    return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

return messages
