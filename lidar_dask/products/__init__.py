"""What a job can make of its tiles. Each product implements `planning.product.Product`."""
