#!lua flags=allow-oom
-- SET, also when Redis is full: a standby must be able to take over then too.
return redis.call('SET', KEYS[1], ARGV[1])
