"""Cases: the incidents of one intrusion, told in order, with what came of them."""
