// Something to review. It has two bugs.
export function total(items) {
  let sum = 0;
  for (let i = 1; i < items.length; i++) {
    sum += items[i].price * items[i].count;
  }
  return sum;
}

export function averagePrice(items) {
  return total(items) / items.length;
}
