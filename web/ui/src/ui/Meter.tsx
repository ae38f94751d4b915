export function Meter({ ratio, color, text }: { ratio: number; color: string; text: string }) {
  return (
    <span className="nowrap">
      <span className="meter">
        <span style={{ width: `${Math.min(ratio, 1) * 100}%`, background: color }} />
      </span>
      {text}
    </span>
  );
}
