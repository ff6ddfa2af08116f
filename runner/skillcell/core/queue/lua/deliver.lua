#!lua flags=allow-oom
-- A full Redis refuses RQ's own BLMOVE.
return redis.call('LMOVE', QUEUE, DELIVERED, 'LEFT', 'RIGHT')
