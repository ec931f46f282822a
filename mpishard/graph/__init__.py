"""`jit`: traces a function, improves its graph pass by pass, and runs that."""
