#pragma once

struct __half {
  __half() = default;
  explicit __half(float value) : value(value) {}
  operator float() const { return value; }
  _Float16 value;
};
