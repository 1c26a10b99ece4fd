; Sums a field of moving points, in the style that a compiler without inlining punishes.

(record point x y)

(def plus (a b)
  (point (+ (x a) (x b)) (+ (y a) (y b))))

(def scaler (k)
  (fn (p) (point (* k (x p)) (* k (y p)))))

(def length2 (p)
  (+ (* (x p) (x p)) (* (y p) (y p))))

(def clamp (v limit)
  (if (< v limit) v limit))

(def sum (n term)
  (loop i n total 0 (+ total (term i))))

(def run (n)
  (let origin (point 3 4)
    (sum n (fn (i)
      (let moved (plus origin ((scaler 3) (point i (- n i))))
        (clamp (length2 moved) 5000000000000))))))
