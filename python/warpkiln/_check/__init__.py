"""What is known of each op, and the self-test that is built on it. The test suite shares both."""
