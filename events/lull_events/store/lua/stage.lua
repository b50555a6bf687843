#!lua flags=allow-oom
-- Stores a batch where only the standby and the next scheduler see it.
-- Its inbox entries go now, so that no client can take back a request that will be carried out.
--
-- KEYS: the staged batch, the log's head.
-- ARGV: a commit._ScriptArgument as MessagePack.
local plan = cmsgpack.unpack(ARGV[1])
if tonumber(redis.call('GET', KEYS[2]) or 0) ~= plan.expected then
  return 0
end
redis.call('SET', KEYS[1], ARGV[1])
for inbox, ids in pairs(plan.consumed) do
  redis.call('XDEL', inbox, unpack(ids))
end
return 1
