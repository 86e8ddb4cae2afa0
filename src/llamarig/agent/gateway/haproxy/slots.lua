local slots = {}

-- HAProxy counts them, so none can leak. A request that went round again is still in the backend, but holds none.
function slots.taken(context, replica)
    return context.f:be_conn(replica.id) - context.f:srv_conn(replica.id .. "/again")
end

return slots
