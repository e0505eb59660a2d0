"""What the tests share: real servers, and ways to wait for them."""
