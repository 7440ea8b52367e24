-- Where this thread is in the router's life.
return { is_stopping = false }
