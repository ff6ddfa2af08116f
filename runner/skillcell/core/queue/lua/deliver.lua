-- Does what RQ's own BLMOVE does, which Redis refuses when it is full.
return redis.call('LMOVE', RQ_QUEUE, RQ_DELIVERED, 'LEFT', 'RIGHT')
