#!lua flags=allow-oom
-- Commits one batch of the scheduler's, or nothing if the log has moved on without it.
-- It runs when Redis is full too, since deleting inbox entries is what frees the memory.
--
-- KEYS: the log, its head, the environments, the samples, the exact samples, the erasure, and the
-- staged batch of a pool with a standby.
-- ARGV: a commit._ScriptArgument as MessagePack.
local log, head, environments, samples, exact_samples, erasure, staged = unpack(KEYS)
local plan = cmsgpack.unpack(ARGV[1])

local position = tonumber(redis.call('GET', head) or 0)
if position ~= plan.expected then
  return 0
end

redis.call('DEL', staged)
if position == 0 then
  redis.call('HSET', erasure, 'erased', 0)
end
for _, fact in ipairs(plan.facts) do
  position = position + 1
  redis.call('XADD', log, string.format('%d-0', position), plan.version, fact)
end
if #plan.facts > 0 then
  redis.call('SET', head, string.format('%d', position))
end

for cluster, environment in pairs(plan.environments) do
  if environment == '' then
    redis.call('HDEL', environments, cluster)
    redis.call('HINCRBY', erasure, 'dropped', 1)
  else
    redis.call('HSET', environments, cluster, environment)
  end
end
for key, answer in pairs(plan.answers) do
  redis.call('SET', key, answer, 'EX', plan.answers_kept_s)
end
for key, text in pairs(plan.stderr) do
  redis.call('SET', key, text, 'EX', plan.stderr_kept_s)
end

for inbox, ids in pairs(plan.consumed) do
  redis.call('XDEL', inbox, unpack(ids))
  -- Its writer may have used up the ids, and only a new stream starts again.
  if redis.call('XLEN', inbox) == 0 then
    redis.call('DEL', inbox)
  end
end

-- Lua does not roll back, so what follows may fail without failing the batch. All of it is
-- sent or asked for again.
for _, entry in ipairs(plan.feeds) do
  redis.pcall('XADD', entry[1], 'MAXLEN', '~', plan.feed_length, '*', unpack(entry, 2))
end
for _, order in ipairs(plan.orders) do
  redis.pcall('LPUSH', order[1], order[2])
end
for _, message in ipairs(plan.home_messages) do
  redis.pcall('LPUSH', message[1], message[2])
  redis.pcall('EXPIRE', message[1], plan.home_message_kept_s)
end
for desktop, sample in pairs(plan.samples) do
  redis.pcall('HSET', samples, desktop, sample)
end
for desktop, sample in pairs(plan.exact_samples) do
  redis.pcall('HSET', exact_samples, desktop, sample)
end

-- Redis would keep the copies of a large batch until many more scripts have run.
if #ARGV[1] > 2 ^ 20 then
  plan = nil
  pcall(table.remove, ARGV)
  collectgarbage()
end
return 1
