# weft doctor, against healthy and faulty labs.
