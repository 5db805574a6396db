lockstep_add_tests(properties lockstep::lockstep hwy::hwy)
